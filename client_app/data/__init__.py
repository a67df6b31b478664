"""A site's rows: its own file, the hold-out, and their encoded form in a run."""
