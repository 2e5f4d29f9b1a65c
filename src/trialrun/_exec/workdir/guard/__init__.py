"""Checking each of a job's writes before it happens."""
