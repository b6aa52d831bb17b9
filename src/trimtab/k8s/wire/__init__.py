"""This package declares each API object once, and converts it to trimtab's own types."""
