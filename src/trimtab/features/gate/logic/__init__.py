"""This package turns a gate's readings into percentiles, and checks them against usage budgets."""
