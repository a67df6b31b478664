"""Images, in folders or arrays."""
