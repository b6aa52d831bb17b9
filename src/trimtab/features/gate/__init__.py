"""This package holds `gate`, which checks what pods use during a run against usage budgets."""
