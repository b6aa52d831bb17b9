"""Benchmarks the operator on the largest cluster that Kubernetes supports. See ../README.md."""
