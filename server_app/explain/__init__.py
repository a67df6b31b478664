"""The Global Explanation Prior, and the global rules."""
