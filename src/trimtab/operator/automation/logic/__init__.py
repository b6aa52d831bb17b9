"""This package decides, with no I/O, what size pods should have and how to get them there."""
