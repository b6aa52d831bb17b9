"""This package decides which sizes a new pod may have. Nothing here reads or writes a cluster."""
