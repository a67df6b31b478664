"""From the sites' updates to the next global model."""
