"""This package reads and writes what `trimtab record` keeps, in one SQLite file per cluster.

Unlike the cache, a recording is the user's only copy, so it is never discarded. `model` defines its
rows, `database` reads and writes them, and `conversion` turns them into usage.
"""
