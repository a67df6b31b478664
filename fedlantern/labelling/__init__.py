"""People as the oracle: the labelling page, and files to label elsewhere."""
