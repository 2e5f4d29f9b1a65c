"""Following a flag's value through the source."""
