"""One schema for all sites, from their profiles and a survey of their columns."""
