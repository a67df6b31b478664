"""What the model relies on: for a class, by a surrogate, and for one row, by its gradients."""
