"""This package talks to a Kubernetes API server: credentials, requests, watches and tunnels."""
