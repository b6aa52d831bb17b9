"""This package holds the parts of the Python API that no command has.

They load a saved result, get a container's usage series, and turn any result into text or Arrow.
"""
