"""This package shows the result of `pressure` as text and as Prometheus metrics."""
