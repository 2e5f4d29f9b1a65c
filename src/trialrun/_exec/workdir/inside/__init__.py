"""What runs in a job's own Python processes, so that the private folder does not show."""
