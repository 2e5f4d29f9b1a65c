"""Starting trials from a process that has imported their libraries."""
