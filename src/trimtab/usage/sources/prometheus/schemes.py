"""Lists the names under which exporters report containers' usage, and reads a user's own scheme."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from trimtab.base.errors import InputError
from trimtab.usage.sources.prometheus.naming import (
    CADVISOR,
    CPU,
    LABEL_NAME,
    MEMORY,
    POD_MEMORY,
    ROLES,
    RSS,
    START_TIME,
    USAGE_METRICS,
    StoredMetric,
    spellings,
)
from trimtab.usage.sources.prometheus.series import Matcher


@dataclass(frozen=True)
class NamingScheme:
    """One exporter's metrics, keyed by the name of cAdvisor's metric that means the same."""

    name: str
    metrics: Mapping[str, StoredMetric]
    # By role: the labels to prefer to the usual ones. "run" tells a container's runs apart.
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    fix: str = "Name them like --label-name pod=LABEL"  # for series that lack those labels
    # Better metrics, any of which rules this scheme out if the store has it.
    unless: frozenset[str] = frozenset()

    @property
    def cpu(self) -> str:
        return self.metrics[CPU].name

    @property
    def memory(self) -> str:
        return self.metrics[MEMORY].name

    def spellings(self, role: str, chosen: Mapping[str, str]) -> tuple[str, ...]:
        """Returns the labels that may name a namespace, pod or container, the likeliest first."""
        first = (chosen[role],) if role in chosen else ()
        return tuple(dict.fromkeys((*first, *self.labels.get(role, ()), *spellings(role, {}))))

    def labels_among(self, present: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
        """Returns, by role, the likeliest of the labels that some series have."""
        return {
            role: label
            for role in ROLES
            if (label := next((s for s in self.spellings(role, chosen) if s in present), None))
        }


def otel_names(name: str, suffix: str = "") -> tuple[str, ...]:
    """Spells an OpenTelemetry metric with underscores and dots, with and without its suffix."""
    return tuple(stem + end for stem in (name.replace(".", "_"), name) for end in (suffix, ""))


def _otel_label(name: str) -> tuple[str, str]:
    return name.replace(".", "_"), name


OTEL_LABELS = {role: _otel_label(f"k8s.{role}.name") for role in ROLES}
_PROMOTE = (
    "OpenTelemetry sends them as resource attributes, which become labels only if promoted. List "
    "k8s.namespace.name, k8s.pod.name, k8s.container.name and k8s.pod.uid under Prometheus's "
    "otlp.promote_resource_attributes, or set resource_to_telemetry_conversion.enabled in the "
    "collector's exporter. If other labels hold them, name those like --label-name pod=LABEL"
)


def _kubeletstats() -> Iterator[NamingScheme]:
    labels = {**OTEL_LABELS, "run": _otel_label("container.id")}
    counters = otel_names("container.cpu.time", "_seconds_total")
    for seconds, cores, memory, rss, pod in zip(
        counters,
        otel_names("container.cpu.usage"),
        otel_names("container.memory.working_set", "_bytes"),
        otel_names("container.memory.rss", "_bytes"),
        otel_names("k8s.pod.memory.working_set", "_bytes"),
        strict=True,
    ):
        rest = {MEMORY: StoredMetric(memory), RSS: StoredMetric(rss), POD_MEMORY: StoredMetric(pod)}
        counter, gauge = StoredMetric(seconds), StoredMetric(cores, is_rate=True)
        yield NamingScheme("opentelemetry", {CPU: counter, **rest}, labels, _PROMOTE)
        # The gauge has no suffix, so the same name goes with both spellings of the counter.
        better = frozenset(each for each in counters if ("." in each) == ("." in cores))
        yield NamingScheme("opentelemetry", {CPU: gauge, **rest}, labels, _PROMOTE, unless=better)


# The kubelet's /metrics/resource has cAdvisor's names for CPU, memory and start times.
CADVISOR_SCHEME = NamingScheme(CADVISOR, {name: StoredMetric(name) for name in USAGE_METRICS})
# Where two schemes report one container at once, the earlier one gives its CPU.
SCHEMES = (
    CADVISOR_SCHEME,
    *_kubeletstats(),
    NamingScheme(
        "windows-exporter",
        {
            CPU: StoredMetric("windows_container_cpu_usage_seconds_total"),
            MEMORY: StoredMetric("windows_container_memory_usage_private_working_set_bytes"),
            START_TIME: StoredMetric("windows_container_start_time_seconds"),
        },
        {"run": ("container_id",)},
        "Older versions of windows_exporter give only container_id. Upgrade it, or install "
        "kubernetes-mixin's recording rules for Windows",
    ),
    NamingScheme(
        "windows-exporter",  # as kubernetes-mixin's recording rules join it to pods
        {
            CPU: StoredMetric("windows_container_total_runtime"),
            MEMORY: StoredMetric("windows_container_private_working_set_usage"),
        },
        {"run": ("container_id",)},
    ),
    NamingScheme(
        "gke",
        {
            CPU: StoredMetric("kubernetes_io:container_cpu_core_usage_time"),
            MEMORY: StoredMetric(
                "kubernetes_io:container_memory_used_bytes",
                matchers=(Matcher("memory_type", "=", "non-evictable"),),
            ),
        },
        {role: (f"{role}_name",) for role in ROLES},
    ),
    NamingScheme(
        "telegraf",
        {
            CPU: StoredMetric("kubernetes_pod_container_cpu_usage_core_nanoseconds", 1e-9),
            MEMORY: StoredMetric("kubernetes_pod_container_memory_working_set_bytes"),
            RSS: StoredMetric("kubernetes_pod_container_memory_rss_bytes"),
        },
        {"pod": ("pod_name",), "container": ("container_name",)},
    ),
)

_COUNTER_UNITS = {"seconds": 1, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_GAUGE_UNITS = {"cores": 1, "millicores": 1e-3, "nanocores": 1e-9}
_MEMORY_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_REQUIRED = ("cpu", "cpu-unit", "memory", "memory-unit")
_FIELDS = (*_REQUIRED, "cpu-only", "memory-only", *ROLES, "run")
_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:./-]{0,199}")


def parse_scheme(name: str, text: str) -> NamingScheme:
    """Reads a user's scheme, whose fields are written like `cpu=METRIC,cpu-unit=seconds`."""
    try:
        if name in _FIELDS:
            raise InputError("that is a field; put the fields under a name of your choice")
        return _scheme(name, _fields(text))
    except InputError as error:
        raise InputError(f"--metric-scheme {name[:80]!r}: {error}; see docs/metrics.md") from None


def _fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for each in filter(str.strip, text.split(",")):
        key, _, value = map(str.strip, each.partition("="))
        if (key := key.replace("_", "-").lower()) not in _FIELDS:
            raise InputError(f"{key[:80]!r} is not a field, which are {', '.join(_FIELDS)}")
        if key in fields or not value:
            raise InputError(f"give {key} one value")
        fields[key] = value
    if missing := [key for key in _REQUIRED if key not in fields]:
        raise InputError(f"it needs {' and '.join(missing)}")
    return fields


def _scheme(name: str, fields: Mapping[str, str]) -> NamingScheme:
    def label(value: str) -> str:
        if not LABEL_NAME.fullmatch(value):
            raise InputError(f"{value[:80]!r} is not a label's name")
        return value

    def metric(key: str, units: Mapping[str, float]) -> StoredMetric:
        unit, matchers = fields[f"{key}-unit"], []
        if not _METRIC_NAME.fullmatch(fields[key]):
            raise InputError(f"{key} must be a metric's bare name, with any label in {key}-only")
        if unit not in units:
            raise InputError(f"{key}-unit must be one of {', '.join(units)}")
        if only := fields.get(f"{key}-only"):
            which, equals, value = only.partition("=")
            if not (equals and value.isprintable()):
                raise InputError(f"write {key}-only like LABEL=VALUE")
            matchers.append(Matcher(label(which.strip()), "=", value.strip().strip('"')))
        return StoredMetric(fields[key], units[unit], unit in _GAUGE_UNITS, tuple(matchers))

    cpu, memory = metric("cpu", _COUNTER_UNITS | _GAUGE_UNITS), metric("memory", _MEMORY_UNITS)
    if cpu.name == memory.name:
        raise InputError("cpu and memory must be different metrics")
    if name in {each.name for each in SCHEMES}:
        raise InputError("a built-in scheme has that name, so choose another")
    labels = {role: (label(fields[role]),) for role in (*ROLES, "run") if role in fields}
    fix = f"Set namespace, pod and container in the scheme {name[:80]!r}"
    return NamingScheme(name, {CPU: cpu, MEMORY: memory}, labels, fix)


def with_built_in(own: list[NamingScheme]) -> tuple[NamingScheme, ...]:
    """Returns all schemes to look for. A user's replaces any other that has its CPU metric."""
    replaced = {each.cpu for each in own}
    return *(each for each in SCHEMES if each.cpu not in replaced), *own
