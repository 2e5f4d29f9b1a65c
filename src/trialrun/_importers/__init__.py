"""Bringing in the runs that other tools recorded. Their stores are never changed."""
