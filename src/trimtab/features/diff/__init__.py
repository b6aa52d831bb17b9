"""This feature compares two reports of `recommend`, for the command `diff`.

Start at workflow.py to follow a run, and at logic/comparison.py to trace a figure.
"""
