# `make docs` generates this file. To change it, edit the options or structs in src/.

from collections.abc import Sequence
from datetime import datetime, timedelta
from os import PathLike
from typing import Literal, TypedDict

class RecommendKeywords(TypedDict, total=False):
    namespace: str | Sequence[str]
    kubeconfig: str | PathLike[str]
    context: str
    workloads: str | Sequence[str]
    selector: str
    group_jobs_by: str
    demo: bool
    from_file: str | PathLike[str] | Sequence[str | PathLike[str]]
    from_timezone: str
    history: str | timedelta
    at: str | float | datetime
    warm_up: str | timedelta
    policies: bool
    strategy: Literal["trimtab", "crane", "vpa", "krr"]
    resource: str | Sequence[str]
    min_history: str | timedelta
    min_cpu: str
    max_cpu: str
    min_memory: str
    max_memory: str
    min_change: str | float
    limits: Literal["raise", "keep", "fit"]
    allow_qos_change: bool
    resize_heap: bool
    oom_protection: bool
    oom_bump_ratio: str | float
    oom_history: str | timedelta
    specification: str
    crane_config: str | PathLike[str] | Sequence[str | PathLike[str]]
    crane_setting: str | Sequence[str]
    cpu_risk: str | float
    memory_risk: str | float
    horizon: str | timedelta
    preset: Literal["careful", "balanced", "lean"]
    group_by: str
    shard: str
    cpu_price: str | float
    memory_price: str | float
    price_list: str | PathLike[str]
    currency: str
    prometheus: str
    route: Literal["auto", "proxy", "port-forward", "direct"]
    prometheus_token: str
    prometheus_token_file: str | PathLike[str]
    prometheus_username: str
    prometheus_password: str
    prometheus_header: str | Sequence[str]
    tenant: str
    prometheus_ca: str | PathLike[str]
    prometheus_cert: str | PathLike[str]
    prometheus_key: str | PathLike[str]
    prometheus_insecure: bool
    sigv4_region: str
    sign_in: Literal["auto", "google", "azure", "none"]
    managed_service: Literal["auto", "google", "azure"]
    cluster_label: str | Sequence[str]
    label_name: str | Sequence[str]
    metric_scheme: str | Sequence[str]
    read_method: Literal["auto", "remote-read", "query"]
    concurrency: str | int
    gentle: bool
    compress: bool
    prometheus_timeout: str | timedelta
    cache: bool
    cache_dir: str | PathLike[str]
    recorded: bool
    data_dir: str | PathLike[str]

class AutoscaleKeywords(RecommendKeywords, total=False):
    risk: str | float
    startup: str | timedelta
    min_request: str
    min_replicas: str | int
    max_replicas: str | int
    source: Literal["metrics-api", "prometheus", "heapster"]
    heapster_namespace: str
    heapster_service: str
    hpa_tolerance: str | float
    hpa_downscale_window: str | timedelta
    hpa_sync_period: str | timedelta

class BacktestKeywords(TypedDict, total=False):
    namespace: str | Sequence[str]
    kubeconfig: str | PathLike[str]
    context: str
    workloads: str | Sequence[str]
    selector: str
    group_jobs_by: str
    demo: bool
    from_file: str | PathLike[str] | Sequence[str | PathLike[str]]
    from_timezone: str
    history: str | timedelta
    at: str | float | datetime
    warm_up: str | timedelta
    policies: bool
    resource: str | Sequence[str]
    min_history: str | timedelta
    min_cpu: str
    max_cpu: str
    min_memory: str
    max_memory: str
    min_change: str | float
    oom_protection: bool
    oom_bump_ratio: str | float
    oom_history: str | timedelta
    specification: str
    cpu_risk: str | float
    memory_risk: str | float
    horizon: str | timedelta
    preset: Literal["careful", "balanced", "lean"]
    prometheus: str
    route: Literal["auto", "proxy", "port-forward", "direct"]
    prometheus_token: str
    prometheus_token_file: str | PathLike[str]
    prometheus_username: str
    prometheus_password: str
    prometheus_header: str | Sequence[str]
    tenant: str
    prometheus_ca: str | PathLike[str]
    prometheus_cert: str | PathLike[str]
    prometheus_key: str | PathLike[str]
    prometheus_insecure: bool
    sigv4_region: str
    sign_in: Literal["auto", "google", "azure", "none"]
    managed_service: Literal["auto", "google", "azure"]
    cluster_label: str | Sequence[str]
    label_name: str | Sequence[str]
    metric_scheme: str | Sequence[str]
    read_method: Literal["auto", "remote-read", "query"]
    concurrency: str | int
    gentle: bool
    compress: bool
    prometheus_timeout: str | timedelta
    cache: bool
    cache_dir: str | PathLike[str]
    recorded: bool
    data_dir: str | PathLike[str]

class SeriesKeywords(TypedDict, total=False):
    namespace: str | Sequence[str]
    kubeconfig: str | PathLike[str]
    context: str
    group_jobs_by: str
    demo: bool
    from_file: str | PathLike[str] | Sequence[str | PathLike[str]]
    from_timezone: str
    history: str | timedelta
    at: str | float | datetime
    prometheus: str
    route: Literal["auto", "proxy", "port-forward", "direct"]
    prometheus_token: str
    prometheus_token_file: str | PathLike[str]
    prometheus_username: str
    prometheus_password: str
    prometheus_header: str | Sequence[str]
    tenant: str
    prometheus_ca: str | PathLike[str]
    prometheus_cert: str | PathLike[str]
    prometheus_key: str | PathLike[str]
    prometheus_insecure: bool
    sigv4_region: str
    sign_in: Literal["auto", "google", "azure", "none"]
    managed_service: Literal["auto", "google", "azure"]
    cluster_label: str | Sequence[str]
    label_name: str | Sequence[str]
    metric_scheme: str | Sequence[str]
    read_method: Literal["auto", "remote-read", "query"]
    concurrency: str | int
    gentle: bool
    compress: bool
    prometheus_timeout: str | timedelta
    cache: bool
    cache_dir: str | PathLike[str]
    recorded: bool
    data_dir: str | PathLike[str]

class DiffKeywords(TypedDict, total=False):
    group_by: str
    cpu_price: str | float
    memory_price: str | float
    currency: str

class GateKeywords(TypedDict, total=False):
    max_duration: str | timedelta
    constraints: str | PathLike[str]
    within_requests: bool
    baseline: str | PathLike[str]
    tolerance: str | float
    allow_partial: bool
    save: str | PathLike[str]
    junit: str | PathLike[str]
    markdown: str | PathLike[str]
    kubeconfig: str | PathLike[str]
    context: str
    namespace: str | Sequence[str]
    all_namespaces: bool
    period: str | timedelta
    master_period: str | timedelta
    kubelet_route: Literal["auto", "proxy", "direct"]
    kubelet_port: str | int
    kubelet_ca_file: str | PathLike[str]
    kubelet_insecure_tls: bool
    provider: str
    nodes: str | int
    host: str
    ssh_config: str | PathLike[str]
