"""This package reads what `rebalance` plans from: the cluster, and a descheduler policy."""
