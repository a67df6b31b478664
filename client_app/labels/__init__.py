"""A site's labels: their oracles, their store, and how they follow their rows."""
