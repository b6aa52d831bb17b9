"""This package reads what containers have used, and reduces it to the Profiles that sizing reads.

`sources` read history as raw `samples`, `profiling` reduces those to a `profile` for each
container, and `cache` keeps the Profiles on disk between runs. `live` polls the current usage.
"""
