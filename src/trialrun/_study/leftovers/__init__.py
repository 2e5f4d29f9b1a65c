"""Keeping trials from the files that other runs left."""
