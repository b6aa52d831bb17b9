"""This package runs the two commands: it reads their inputs, and builds their reports."""
