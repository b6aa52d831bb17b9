"""The options of `recommend`, shared by the command line, the config file and the Python API."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from os import PathLike
from typing import Literal, TypedDict

Texts = str | Sequence[str]
FilePath = str | PathLike[str]
Duration = str | timedelta


class Options(TypedDict, total=False):
    """Each is named after its flag, and takes what the flag takes."""

    kubeconfig: FilePath
    context: str
    namespace: Texts
    selector: str
    workloads: Texts  # KIND/NAME
    group_jobs_by: str
    shard: str  # I/N
    demo: bool
    from_file: FilePath  # --from
    history: Duration
    at: str | float | datetime

    warm_up: Duration  # for backtests
    cpu_risk: str | float
    memory_risk: str | float
    horizon: Duration
    preset: Literal["careful", "balanced", "lean"]
    strategy: Literal["trimtab", "crane", "vpa", "krr"]
    resource: Texts
    min_history: Duration
    min_cpu: str
    max_cpu: str
    min_memory: str
    max_memory: str
    min_change: str | float
    limits: Literal["raise", "keep", "fit"]
    allow_qos_change: bool
    oom_protection: bool
    oom_bump_ratio: str | float
    oom_history: Duration
    specification: str
    crane_config: FilePath | Sequence[FilePath]
    crane_setting: Texts
    cpu_price: str | float  # per core-hour
    memory_price: str | float  # per GiB-hour

    prometheus: str
    route: Literal["auto", "proxy", "port-forward", "direct"]
    prometheus_token: str
    prometheus_token_file: FilePath
    prometheus_username: str
    prometheus_password: str
    prometheus_header: Texts
    tenant: str
    prometheus_ca: FilePath
    prometheus_cert: FilePath
    prometheus_key: FilePath
    prometheus_insecure: bool
    sigv4_region: str
    cluster_label: Texts
    label_name: Texts
    read_method: Literal["auto", "remote-read", "query"]
    concurrency: str | int
    gentle: bool
    compress: bool
    prometheus_timeout: Duration
    cache: bool
    cache_dir: FilePath

    recorded: bool
    data_dir: FilePath


class LiveOptions(TypedDict, total=False):
    """Those of `top`, `record` and the Collector."""

    kubeconfig: FilePath
    context: str
    namespace: Texts
    selector: str
    source: Literal["auto", "metrics-api", "kubelets"]
    kubelet_route: Literal["auto", "proxy", "direct"]
    kubelet_port: str | int
    kubelet_ca_file: FilePath
    kubelet_insecure_tls: bool

    names: Texts
    sort_by: Literal["name", "cpu", "memory"]
    watch: bool
    refresh: Duration

    interval: Duration
    duration: Duration
    retention: Duration
    max_size: str
    data_dir: FilePath


DEFAULTS: Options = {
    "history": "14d",
    "preset": "balanced",
    "strategy": "trimtab",
    "min_history": "1d",
    "min_cpu": "10m",
    "min_memory": "32Mi",
    "min_change": "10%",
    "limits": "raise",
    "oom_protection": True,
    "oom_bump_ratio": "1.2",
    "route": "auto",
    "read_method": "auto",
    "concurrency": "4",
    "prometheus_timeout": "1m",
    "cache": True,
}

LIVE_DEFAULTS: LiveOptions = {
    "source": "auto",
    "kubelet_route": "auto",
    "sort_by": "name",
    "refresh": "5s",
    "interval": "30s",
}

CHOICES = {
    "preset": ("careful", "balanced", "lean"),
    "strategy": ("trimtab", "crane", "vpa", "krr"),
    "resource": ("cpu", "memory"),
    "limits": ("raise", "keep", "fit"),
    "route": ("auto", "proxy", "port-forward", "direct"),
    "read_method": ("auto", "remote-read", "query"),
    "source": ("auto", "metrics-api", "kubelets"),
    "kubelet_route": ("auto", "proxy", "direct"),
    "sort_by": ("name", "cpu", "memory"),
    "by": ("usage", "requests"),
    "scoring": ("least-allocated", "most-allocated"),
}


def flag_of(name: str) -> str:
    return "--from" if name == "from_file" else f"--{name.replace('_', '-')}"
