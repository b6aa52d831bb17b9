"""This package runs `doctor`'s checks against the cluster and the metrics backend."""
