"""Joins reports: first the parts of each cluster, then the clusters."""
