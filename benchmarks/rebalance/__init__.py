"""This package benchmarks `rebalance`. docs/rebalance-method.md has the commands and results."""
