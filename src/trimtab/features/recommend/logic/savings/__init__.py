"""This package works out what the recommendations save, in requests, nodes and money."""
