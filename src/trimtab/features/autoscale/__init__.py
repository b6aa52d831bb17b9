"""This package holds `autoscale` and `autoscale tune`, which only read the cluster.

`autoscale` explains each HPA's next decision (`workflow/show.py`), and `autoscale tune` replays
past demand to propose settings (`workflow/tune.py`). The HPA's arithmetic is in `sizing/hpa`.
"""
