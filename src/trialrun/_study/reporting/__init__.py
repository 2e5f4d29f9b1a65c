"""What a search tells its user."""
