"""This package holds the guard's decisions, as pure functions of objects, ledger and time."""
