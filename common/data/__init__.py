"""Rows of any kind, with their keys, their people and their labels."""
