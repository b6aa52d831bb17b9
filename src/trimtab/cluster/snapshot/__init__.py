"""This package lists a cluster once, and groups its objects into the workloads of a Snapshot."""
