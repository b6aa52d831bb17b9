"""This package renders `-o html`: one file that needs no network.

All markup comes from templates/, which escape every value. The scripts in static/ filter and sort
the rows, sum those that match, unpack and draw.
"""
