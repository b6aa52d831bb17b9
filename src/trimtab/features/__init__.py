"""This package holds one package for each feature. apply, autoscale, diff and doctor use recommend.

A feature has those of these parts that it needs, as modules or packages. Each part imports only
from those above it, and `readers` and `output` do not import each other.

    options    declares its options
    model      defines the types that it decides on and returns
    logic      makes its decisions, with no network, disk or clock
    readers    reads its input from the cluster or from files
    output     prints its results
    settings   turns the options that were given into checked settings
    workflow   runs it: reads, calls the logic, and makes any change through the guard
    command    connects it to the command line
"""
