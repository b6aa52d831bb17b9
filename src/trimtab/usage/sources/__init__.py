"""This package has a reader for each source of history: Prometheus, recordings, files, the demo."""
