"""This package decides which pods to evict, given where the scheduler would put them."""
