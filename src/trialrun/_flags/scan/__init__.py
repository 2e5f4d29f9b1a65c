"""Finding a script's flags in its source."""
