"""What the running code's source says of a file or a cache."""
