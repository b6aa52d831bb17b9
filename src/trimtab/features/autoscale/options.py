"""The options that `autoscale` and `autoscale tune` add to those of `recommend`."""

from typing import Literal

from trimtab.base.option_table import Duration, Options

SOURCES = ("metrics-api", "prometheus", "heapster")


class AutoscaleOptions(Options, total=False):
    """Each is named after its flag, and takes what the flag takes."""

    source: Literal["metrics-api", "prometheus", "heapster"]
    heapster_namespace: str
    heapster_service: str
    hpa_tolerance: str | float
    hpa_downscale_window: Duration

    hpa_sync_period: Duration
    risk: str | float
    startup: Duration
    min_request: str
    min_replicas: str | int


DEFAULTS = {
    "source": SOURCES[0],
    "heapster_namespace": "kube-system",
    "heapster_service": "heapster",
    "hpa_tolerance": "10%",
    "hpa_downscale_window": "5m",
    "hpa_sync_period": "15s",
    "risk": "1%",
    "startup": "1m",
}
