"""What is recorded of the files that runs wrote."""
