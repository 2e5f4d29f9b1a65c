"""What is searched, and whether each flag has an effect."""
