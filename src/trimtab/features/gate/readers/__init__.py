"""This package reads a gate's files, its cluster and a kubemark master."""
