"""The public functions: they wire the layers below together."""
