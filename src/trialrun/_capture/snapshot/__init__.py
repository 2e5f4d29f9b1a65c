"""A run's source and environment."""
