"""Transport to a Kubernetes API server: credentials, requests, paged lists and tunnels."""
