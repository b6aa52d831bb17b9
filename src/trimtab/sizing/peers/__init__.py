"""This package reproduces the estimates of crane, VPA and KRR. strategies.py is the way in."""
