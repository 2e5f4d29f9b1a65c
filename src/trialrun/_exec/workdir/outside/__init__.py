"""The user's files that a private folder does not cover."""
