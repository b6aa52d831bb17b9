"""This package turns declared options into commands, and writes to the terminal."""
