"""The coordinator's half of active learning: sharing the budget, and waiting for labels."""
