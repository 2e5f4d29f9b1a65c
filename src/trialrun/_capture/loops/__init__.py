"""Seeing how a plain training loop keeps its best model, by its source and its variables."""
