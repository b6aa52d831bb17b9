"""What the operator publishes, and when. Nothing here reads or writes a cluster."""
