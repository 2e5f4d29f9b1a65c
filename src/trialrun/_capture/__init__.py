"""What is taken from a script: flags, console, metrics, source, files, plots, environment."""
