"""This package decides what the operator publishes. Nothing here reads or writes a cluster."""
