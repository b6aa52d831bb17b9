"""This package fits a pod into LimitRanges, quotas and nodes. Start at PodFitter in pod.py."""
