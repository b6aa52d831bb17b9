"""Recordings: one SQLite file for each cluster. It is the user's only copy, so never dropped."""
