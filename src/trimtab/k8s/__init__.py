"""This package models Kubernetes objects and rules. It does no I/O, and every feature uses it."""
