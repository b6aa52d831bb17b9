"""This package talks to the API server: the client, snapshots, informers and the guard."""
