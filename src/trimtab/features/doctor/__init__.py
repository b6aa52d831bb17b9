"""This package holds `doctor`, which checks that `recommend` can work and gives the fixes."""
