"""This package runs `rebalance`: it measures the cluster, plans, and evicts one pod at a time."""
