"""Defines the operator's Prometheus metrics. Any thread may set them."""

import time

import prometheus_client as prometheus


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


class OperatorMetrics(ProcessMetrics):
    def __init__(self) -> None:
        super().__init__()
        gauge, counter = self.gauge, self.counter
        self.leader = gauge("leader", "1 while this replica holds the Lease.")
        self.fresh = gauge("watches_fresh", "1 while the watches of the cluster are current.")
        self.history_loaded = gauge("history_loaded", "1 once the leader has history to act on.")
        self.source = gauge("history_source", "1 for the source of history in use.", "source")
        self.unsized = gauge("unsized_namespaces", "Namespaces whose history could not be read.")
        self.writable = gauge("store_writable", "0 if the last pass could not write the cache.")
        self.writable.set(1)
        self.recommendations = gauge("recommendations", "Published Recommendations.", "action")
        self.writes = counter("recommendation_writes", "Writes to Recommendations.", "verb")
        self.policies = gauge("policies", "Policies, including the ClusterPolicy.", "state")
        self.requests = {
            "cpu": gauge("requests_cpu_cores", "CPU requests of all sized pods.", "figure"),
            "memory": gauge("requests_memory_bytes", "Memory requests of sized pods.", "figure"),
        }
        self.nodes = gauge("rebalance_nodes", "Nodes, as the last cycle found them.", "state")
        self.evictions = counter("rebalance_evictions", "Pods evicted to rebalance.")
        self.automated = gauge("automated_workloads", "Automated workloads, by mode.", "state")
        self.automation_saved = {
            "cpu": gauge("automation_saved_cpu_cores", "CPU requests saved against templates."),
            "memory": gauge("automation_saved_memory_bytes", "Memory saved against templates."),
        }
        self.at_ceiling = gauge(
            "automation_at_ceiling", "Workloads that need more than their ceiling.", "resource"
        )
        self.automation_risk = gauge(
            "automation_risk", "Risk, as asked for and as measured.", "resource", "figure"
        )
        self.automation_events = counter("automation_events", "Problems under automation.", "kind")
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

    def step_down(self) -> None:
        """Clears the leader's gauges, so that a sum over the replicas counts no standby."""
        for gauge in (self.recommendations, self.policies, self.nodes, *self.requests.values()):
            gauge.clear()
        self.unsized.set(0)
        self.writable.set(1)
