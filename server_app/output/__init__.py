"""What the coordinator writes: the run folder, and its status."""
