"""This package reads the cluster and its history, and feeds the logic. Start at recommend.py."""
