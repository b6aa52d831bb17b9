"""This package runs `apply`: `proposal` plans it, and `execution` or `files` carries it out."""
