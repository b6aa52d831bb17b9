"""This package decides the result of each of `doctor`'s checks, without any I/O."""
