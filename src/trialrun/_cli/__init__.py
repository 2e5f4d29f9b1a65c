"""The commands. They are thin: each reads its arguments, calls the layers below, and prints."""
