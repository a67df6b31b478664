"""Choosing rows to label, and getting them labelled."""
