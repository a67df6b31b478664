"""A model's metrics on the sites' held-out rows, estimated from totals that may carry noise.

An evaluation takes two sums over one snapshot of the rows. The first uses no label: it counts the
rows and their scores. The second counts labels, in the ranks and cells that follow from the first.
"""
