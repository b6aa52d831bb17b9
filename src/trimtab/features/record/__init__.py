"""This package holds `record`, which keeps usage history for a cluster without Prometheus."""
