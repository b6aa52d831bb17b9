"""This package holds the mutating webhook. It is its own process, so sizing cannot slow it."""
