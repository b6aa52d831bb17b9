"""This package holds `top`, which shows what nodes and pods use now, beside their requests."""
