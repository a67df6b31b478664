"""What any model needs, whatever its data: layers, weights, recipes and inference."""
