"""This package renders plans, results and file edits for the terminal and for pull requests."""
