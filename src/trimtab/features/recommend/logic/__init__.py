"""This package turns a Snapshot and usage history into a Report, with no I/O.

To find out why a row got its figure, read its notes and search for their codes. The steps are:

1. namespaces.py gives each container its history and OOM kills, and gets its `estimate`.
2. workloads.py has trimtab.sizing size each container, within what hpa.py allows. The steps of
   that are listed in sizing/__init__.py.
3. bounds/pod.py fits the whole pod into its bounds, which gives `recommended`. A bound that moves
   a figure adds the note "limit-range", "quota", "node-size", "pod-resources" or "guaranteed".
4. `share_nodes` in workloads.py repeats steps 2 and 3 where raises compete for the same nodes.
5. status.py gives the row its `status`.

report.py collects the rows, report_data.py orders them and adds savings/, and patches.py turns
them into patches.
"""
