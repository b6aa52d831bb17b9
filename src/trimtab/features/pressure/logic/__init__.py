"""This package decides whether a node's image filesystem is too full, and which pods to evict."""
