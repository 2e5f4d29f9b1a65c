"""Watching which files a run reads and writes."""
