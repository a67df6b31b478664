"""How the global model does on a site's own held-out rows."""
