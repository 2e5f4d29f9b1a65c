"""Giving a script its flags, and seeing what it does with them."""
