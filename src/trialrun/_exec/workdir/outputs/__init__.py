"""Where a trial's files go: into its record, to a shared path, or to later trials."""
