"""This feature recommends requests and limits, for `recommend`, `explain`, `backtest` and `merge`.

Start at workflow/recommend.py to follow a run, and at logic/__init__.py to trace a row's figure.
"""
