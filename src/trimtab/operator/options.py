"""The defaults of `operator`, as its flags spell them. Apart, so that --help imports little."""

DEFAULTS = {
    "interval": "15m",
    "listen": "127.0.0.1:8080",
    "lease": "kube-system/trimtab",
    "lease_duration": "30s",
    "record_interval": "30s",
    "source": "metrics-api",
    "listen_tls": "127.0.0.1:9443",
}
