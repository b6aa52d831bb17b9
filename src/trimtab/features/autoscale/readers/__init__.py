"""This package reads HPAs, and everything that their controller goes by."""
