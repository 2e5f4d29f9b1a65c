"""Keeping track of a study's trials: which there are, which is next, and when to stop."""
