"""Replays each strategy on history that it has not seen. See docs/backtest.md."""
