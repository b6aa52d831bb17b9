"""Usage budgets: from readings to percentiles, and from those to a verdict. All of it is pure."""
