"""This package builds click commands from Options classes, and writes to stdout and stderr."""
