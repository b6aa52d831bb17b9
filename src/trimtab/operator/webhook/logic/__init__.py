"""Sizing a pod as it is created: which sizes it may have, and the patch that gives them."""
