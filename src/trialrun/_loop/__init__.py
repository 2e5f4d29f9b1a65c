"""The training loop that hooks are told about."""
