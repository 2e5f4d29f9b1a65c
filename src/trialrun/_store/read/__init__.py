"""Reading one run's logs."""
