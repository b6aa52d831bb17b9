"""Automation: the loop that reads, decides, stores its state and then acts."""
