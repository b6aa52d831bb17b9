"""`rebalance`: look, plan, and move one pod at a time."""
