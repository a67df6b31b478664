"""Local training, from the global weights."""
