"""Makes up the small cluster of `--demo` and its usage, which are the same in every run."""
