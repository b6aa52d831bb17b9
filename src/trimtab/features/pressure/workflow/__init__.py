"""`pressure`. A scheduler of its own, such as an operator, calls `relief.Relief.round`."""
