"""The coordinator: it holds no data, and runs the rounds."""
