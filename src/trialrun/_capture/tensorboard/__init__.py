"""Reading the events that a script writes for TensorBoard."""
