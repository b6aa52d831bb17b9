"""This package holds the types of `rebalance`: the planner's, the policy's and the report's."""
