"""Sites made from data on one machine. It is in the bundle so that `flwr run .` works alone."""
