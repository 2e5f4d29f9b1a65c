"""What runs beside a job's process, to record it and to end it."""
