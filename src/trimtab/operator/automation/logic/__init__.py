"""Automation: what new and running pods should have, and the steps that get them there."""
