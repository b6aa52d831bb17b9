"""This package renders `-o html`: one file that needs no network.

All markup comes from templates/, which escape every value. The scripts in static/ only sort,
filter, unpack and draw.
"""
