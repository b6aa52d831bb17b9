"""This package reduces raw series to Profiles. It does no I/O.

1. `rates` turns a pod's series into a PodUsage, without the `duplicates` that were scraped twice.
2. `reduce` turns the PodUsage of a workload's pods into a Profile.
3. `history` holds a namespace's Profiles together with its owners, OOM kills and incidents.

`symptoms` finds those incidents, and `memory` decides where page cache matters. `sample_counts`
keeps the cache right when the metrics backend gains or loses samples.
"""
