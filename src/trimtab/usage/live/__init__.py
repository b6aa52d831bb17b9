"""This package reads current usage from metrics.k8s.io or the kubelets.

A Sampler makes single readings, a Feed chooses between the two sources, and Averages smooths the
readings. Loops that share a Sampler also share its limit on concurrent requests.
"""
