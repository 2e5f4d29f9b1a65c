"""Readings of what a run uses: CPU, memory, disk, network and GPUs."""
