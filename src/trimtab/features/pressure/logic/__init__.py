"""Whether a node's image filesystem is too full, and who must go. Pure: time is an argument."""
