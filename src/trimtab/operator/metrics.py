"""Defines the operator's Prometheus metrics. Any thread may set them."""

import time
from collections.abc import Collection, Iterator, Mapping

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector


class GaugeTable(Collector):
    """A gauge whose series are replaced all at once, so that none outlives what it describes.

    A scrape sees either the old series or the new ones, and never a part of them.
    """

    def __init__(self, name: str, meaning: str, labels: tuple[str, ...]) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self._series: Mapping[tuple[str, ...], float] = {}

    def replace(self, series: Mapping[tuple[str, ...], float]) -> None:
        """Takes the new series, as each one's value by the values of its labels."""
        self._series = series

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, value in self._series.items():
            family.add_metric(labels, value)
        yield family


class ProcessMetrics:
    """Holds one process's registry, and adds metrics to it under the prefix `trimtab_`."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> prometheus.Gauge:
        return prometheus.Gauge(f"trimtab_{name}", meaning, labels, registry=self.registry)

    def counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(f"trimtab_{name}", meaning, labels, registry=self.registry)

    def by_namespace(self, name: str, meaning: str, *labels: str) -> GaugeTable:
        """Adds a gauge whose first label is `namespace`."""
        table = GaugeTable(f"trimtab_{name}", meaning, ("namespace", *labels))
        self.registry.register(table)
        return table


class OperatorMetrics(ProcessMetrics):
    def __init__(self) -> None:
        super().__init__()
        gauge, counter, by_namespace = self.gauge, self.counter, self.by_namespace
        self.leader = gauge("leader", "1 while this replica holds the Lease.")
        self.fresh = gauge("watches_fresh", "1 while the watches of the cluster are current.")
        self.history_loaded = gauge("history_loaded", "1 once the leader has history to act on.")
        self.source = gauge("history_source", "1 for the source of history in use.", "source")
        self.unsized = gauge("unsized_namespaces", "Namespaces whose history could not be read.")
        self.refused = gauge("store_refused", "1 while a metrics store refuses the operator.")
        self.writable = gauge("store_writable", "0 if the last pass could not write the cache.")
        self.writable.set(1)
        self.recommendations = by_namespace(
            "recommendations", "Published Recommendations.", "action"
        )
        self.writes = counter("recommendation_writes", "Writes to Recommendations.", "verb")
        self.policies = gauge("policies", "Policies, including the ClusterPolicy.", "state")
        self.requests = {
            "cpu": by_namespace("requests_cpu_cores", "CPU requests of sized pods.", "figure"),
            "memory": by_namespace(
                "requests_memory_bytes", "Memory requests of sized pods.", "figure"
            ),
        }
        self.at_risk = by_namespace(
            "workload_at_risk", "1 if it is starved or OOM-killed.", "kind", "workload", "state"
        )
        self.unlisted = gauge("unlisted_workloads_at_risk", "Those past the limit on series.")
        self.nodes = gauge("rebalance_nodes", "Nodes, as the last cycle found them.", "state")
        self.evictions = counter("rebalance_evictions", "Pods evicted to rebalance.")
        self.automated = by_namespace(
            "automated_workloads", "Automated workloads, by mode.", "state"
        )
        self.automation_saved = {
            "cpu": by_namespace(
                "automation_saved_cpu_cores", "CPU requests saved against templates."
            ),
            "memory": by_namespace(
                "automation_saved_memory_bytes", "Memory saved against templates."
            ),
        }
        self.at_ceiling = by_namespace(
            "automation_at_ceiling", "Workloads that need more than their ceiling.", "resource"
        )
        self.automation_risk = gauge(
            "automation_risk", "Risk, as asked for and as measured.", "resource", "figure"
        )
        self._events = counter("automation_events", "Automation's problems.", "namespace", "kind")
        self._event_series: set[tuple[str, str]] = set()
        self.automation_steps = counter(
            "automation_steps", "Resizes and evictions.", "action", "haste", "outcome"
        )
        self._runs = counter("duty_runs", "Runs of each controller.", "duty", "result")
        self._duration = gauge("duty_duration_seconds", "Time of a controller's last run.", "duty")
        self._success = gauge("duty_last_success_timestamp_seconds", "Last successful run.", "duty")

    def record_run(self, controller: str, *, ok: bool, seconds: float | None = None) -> None:
        for result, count in (("ok", ok), ("failed", not ok)):
            self._runs.labels(controller, result).inc(count)
        if seconds is not None:
            self._duration.labels(controller).set(seconds)
        if ok:
            self._success.labels(controller).set(time.time())

    def count_events(self, namespace: str, kind: str, count: int) -> None:
        self._events.labels(namespace, kind).inc(count)
        self._event_series.add((namespace, kind))

    def keep_events_of(self, namespaces: Collection[str]) -> None:
        """Removes the counters of automation's events in every other namespace."""
        for labels in [each for each in self._event_series if each[0] not in namespaces]:
            self._events.remove(*labels)
            self._event_series.remove(labels)

    def step_down(self) -> None:
        """Clears the leader's gauges, so that a sum over the replicas counts no standby."""
        for table in (self.recommendations, self.at_risk, *self.requests.values()):
            table.replace({})
        self.policies.clear()
        self.nodes.clear()
        self.unlisted.set(0)
        self.unsized.set(0)
        self.refused.set(0)
        self.writable.set(1)
