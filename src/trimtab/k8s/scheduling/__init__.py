"""This package holds the scheduler's rules for where a pod may run."""
