"""This package plans steps from a report (`plans`), and judges their effect (`health`)."""
