"""A site: its data, its store, and its part in each exchange."""
