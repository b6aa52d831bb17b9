"""This package holds the results of `recommend`, `explain` and `backtest`."""
