"""The ways in which the one ServerApp and the one ClientApp are run."""
