"""Recognising secrets, and masking them."""
