"""This package defines the commands that change workloads, undo changes and pause trimtab."""
