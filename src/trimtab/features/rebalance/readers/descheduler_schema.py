"""Declares the fields of a DeschedulerPolicy, and the arguments of the plugins that we run."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import field
from msgspec.structs import astuple

from trimtab.features.rebalance.model import Evictor
from trimtab.k8s.pods import SYSTEM_PRIORITY
from trimtab.k8s.selectors import equalities
from trimtab.k8s.workloads import Requirement, Selector

_Count = Annotated[int, msgspec.Meta(ge=0)]
_NameOrEmpty = Annotated[str, msgspec.Meta(pattern="^([a-z0-9][-a-z0-9.]*)?$")]


class _Lenient(msgspec.Struct, rename="camel", frozen=True):
    """A base for the policy's own structs, in which the descheduler ignores unknown fields."""


class _Strict(_Lenient, forbid_unknown_fields=True, frozen=True):
    """A base for a plugin's arguments, in which the descheduler refuses unknown fields."""


class _Typed(_Strict, frozen=True):
    api_version: str = ""
    kind: str = ""


class _Expression(_Strict, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class _Selector(_Strict, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Expression, ...] = ()

    def requirements(self) -> Selector:
        expressions = (Requirement(*astuple(each)) for each in self.match_expressions)
        return (*equalities(self.match_labels), *expressions)


class _Namespaces(_Strict, frozen=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class _Limits(_Strict, frozen=True):
    node: _Count | None = None


class _Query(_Strict, frozen=True):
    query: str = ""


class MetricsUtilization(_Strict, frozen=True):
    source: Literal["", "KubernetesMetrics", "Prometheus"] = ""
    metrics_server: bool = False
    prometheus: _Query | None = None


class BalancePluginArgs(_Typed, frozen=True):
    thresholds: dict[str, float] = {}
    number_of_nodes: int = 0
    evictable_namespaces: _Namespaces = _Namespaces()


class LowUtilizationArgs(BalancePluginArgs, frozen=True):
    target_thresholds: dict[str, float] = {}
    use_deviation_thresholds: bool = False
    eviction_limits: _Limits = _Limits()
    metrics_utilization: MetricsUtilization = MetricsUtilization()


class HighUtilizationArgs(BalancePluginArgs, frozen=True):
    eviction_modes: tuple[str, ...] = ()


class _Priority(_Strict, frozen=True):
    value: Annotated[int, msgspec.Meta(le=SYSTEM_PRIORITY)] | None = None
    name: _NameOrEmpty = ""


class _Class(_Strict, frozen=True):
    name: str = ""


class _Classes(_Strict, frozen=True):
    protected_storage_classes: tuple[_Class, ...] = ()


class _ProtectionConfig(_Strict, frozen=True):
    claims: _Classes = field(default=_Classes(), name="PodsWithPVC")


class _Protections(_Strict, frozen=True):
    default_disabled: tuple[str, ...] = ()
    extra_enabled: tuple[str, ...] = ()
    config: _ProtectionConfig = _ProtectionConfig()


class DefaultEvictorArgs(_Typed, frozen=True):
    node_selector: str = ""
    node_fit: bool = False
    label_selector: _Selector = field(default_factory=_Selector)
    namespace_label_selector: _Selector = field(default_factory=_Selector)
    priority_threshold: _Priority = _Priority()
    min_replicas: _Count = Evictor().min_replicas
    min_pod_age: str | None = None
    no_eviction_policy: Literal["", "Preferred", "Mandatory"] = ""
    pod_protections: _Protections = _Protections()
    evict_failed_bare_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = field(default=False, name="ignorePodsWithoutPDB")


class _PluginConfig(_Lenient, frozen=True):
    name: str = ""
    args: dict[str, Any] = {}


class _PluginSet(_Lenient, frozen=True):
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()


class _Plugins(_Lenient, frozen=True):
    presort: _PluginSet = _PluginSet()
    sort: _PluginSet = _PluginSet()
    deschedule: _PluginSet = _PluginSet()
    balance: _PluginSet = _PluginSet()
    filter: _PluginSet = _PluginSet()
    preevictionfilter: _PluginSet = _PluginSet()


class DeschedulerProfile(_Lenient, frozen=True):
    name: str = ""
    plugin_config: tuple[_PluginConfig, ...] = ()
    plugins: _Plugins = _Plugins()


class _Secret(_Lenient, frozen=True):
    namespace: _NameOrEmpty = ""
    name: _NameOrEmpty = ""


class _Token(_Lenient, frozen=True):
    secret_reference: _Secret = _Secret()


class PrometheusProvider(_Lenient, frozen=True):
    url: str = ""
    auth_token: _Token | None = None


class _Provider(_Lenient, frozen=True):
    source: str = ""
    prometheus: PrometheusProvider = PrometheusProvider()


class _Collector(_Lenient, frozen=True):
    enabled: bool = False


class DeschedulerPolicy(_Lenient, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: Any = None
    profiles: tuple[DeschedulerProfile, ...] = ()
    node_selector: str = ""
    max_no_of_pods_to_evict_total: _Count | None = None
    max_no_of_pods_to_evict_per_node: _Count | None = None
    max_no_of_pods_to_evict_per_namespace: _Count | None = None
    grace_period_seconds: int | None = None
    eviction_failure_event_notification: bool = False  # the guard always leaves these Events
    metrics_providers: tuple[_Provider, ...] = ()
    metrics_collector: _Collector = _Collector()
