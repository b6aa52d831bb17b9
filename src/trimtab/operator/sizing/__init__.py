"""This package runs `recommend` on each namespace in repeated passes, and publishes the results."""
