"""Decides what `apply --pull-request` opens, updates and closes, with no I/O."""
