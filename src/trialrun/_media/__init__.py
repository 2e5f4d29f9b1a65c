"""Turning arrays, figures and tables into ordinary files."""
