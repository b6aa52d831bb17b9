"""This package compares two reports, in these steps.

pairing      checks that the reports can be compared, and matches their clusters and workloads
sizes        reads what a workload's pods request from its rows
breakdown    splits each workload's change by its cause, and sums those parts
outcomes     finds regressions, and the risk that came true
comparison   runs the steps above, and collects the Diff
"""
