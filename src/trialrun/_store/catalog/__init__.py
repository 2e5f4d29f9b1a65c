"""Finding, ranking and comparing many runs."""
