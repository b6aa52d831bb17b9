"""This package holds what all others use: errors, notes, units, options, YAML and text output."""
