"""Follows how a repository is deployed: what Argo CD, Flux and Helm make of it, and where."""
