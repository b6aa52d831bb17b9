"""This package describes live workloads, and the planned edits to manifest files."""
