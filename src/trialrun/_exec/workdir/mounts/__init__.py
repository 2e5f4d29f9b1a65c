"""Mounting an overlay, and making up for what its mounts forbid."""
