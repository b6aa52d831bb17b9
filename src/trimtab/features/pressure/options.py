"""The defaults of `pressure`, as its flags spell them. Apart, so that --help imports little."""

DEFAULTS = {
    "min_free": "20%",  # ahead of the kubelet's own 15%
    "min_inodes_free": "20%",
    "max_age": "2m",
    "hold": "5m",
    "max_tainted": "25%",
    "top": "1",
    "metrics_address": "127.0.0.1:9464",
}
