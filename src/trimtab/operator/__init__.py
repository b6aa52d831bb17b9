"""This package holds `trimtab operator`, which runs the features continuously in a cluster.

`main` starts the controllers, which share a `state`. `policies` says what each of them may do.
"""
