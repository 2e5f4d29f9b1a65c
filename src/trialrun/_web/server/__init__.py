"""Serving the pages, and keeping open ones up to date."""
