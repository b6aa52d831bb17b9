"""Exports the results of `pressure` as Prometheus metrics, for --watch and the operator."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    UnknownMetricFamily,
)
from prometheus_client.registry import Collector

from trimtab.features.pressure.model import MEASURES, DiskEviction, Pressure

_PREFIX = "trimtab_pressure_"
_MAX_VICTIMS = 1000  # each victim may be a series, so their number is bounded
_GAUGES = {
    "free": "What is free on the image filesystem.",
    "total": "The size of the image filesystem.",
    "min_free": "The threshold.",
    "seconds_to_full": "At the present growth.",
}


class PressureMetrics(Collector):
    def __init__(self) -> None:
        self._lock = Lock()  # scrapes come on other threads
        self._last: Pressure | None = None
        self._victims: dict[str, DiskEviction] = {}  # by UID, so that a plan counts each once
        self._evictions: Counter[tuple[str, str]] = Counter()

    @contextmanager
    def served(self, host: str, port: int) -> Iterator[str]:
        """Serves the metrics over HTTP while the block runs, and yields their URL."""
        registry = CollectorRegistry()
        registry.register(self)
        server, _ = start_http_server(port, host, registry)
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
        finally:
            server.shutdown()
            server.server_close()

    def observe(self, result: Pressure) -> None:
        with self._lock:
            self._last = result
            for each in result.evictions:
                if each.was_sent or each.uid not in self._victims:
                    self._victims[each.uid] = each
                    self._evictions[each.node, str(not each.was_sent).lower()] += 1
            self._victims = dict(list(self._victims.items())[-_MAX_VICTIMS:])

    def collect(self) -> list[Metric]:
        with self._lock:
            return [*self._counts(), *(_gauges(self._last) if self._last else ())]

    def _counts(self) -> Iterator[Metric]:
        # Untyped, since a counter's name would have to end in _total.
        reclaimed = UnknownMetricFamily(
            "rootfs_reclaimed_pod_usage_priority_count",
            "Reclaimed pods that were chosen first.",
            labels=["uid", "namespace", "name", "used", "capacity"],
        )
        for v in self._victims.values():
            if v.priority:
                reclaimed.add_metric([v.uid, v.namespace, v.pod, str(v.used), str(v.capacity)], 1)
        evictions = CounterMetricFamily(
            f"{_PREFIX}evictions", "Pods evicted, or only chosen.", labels=["node", "dry_run"]
        )
        for labels, count in self._evictions.items():
            evictions.add_metric(labels, count)
        yield from (reclaimed, evictions)


def _gauges(result: Pressure) -> Iterator[Metric]:
    time = result.time.timestamp()
    yield GaugeMetricFamily(f"{_PREFIX}round_timestamp_seconds", "The last round's end.", time)
    yield GaugeMetricFamily(f"{_PREFIX}complete", "1 if nothing failed in it.", result.complete)
    verdict = GaugeMetricFamily(f"{_PREFIX}verdict", "Always 1.", labels=["node", "verdict"])
    tainted = GaugeMetricFamily(f"{_PREFIX}tainted", "1 if it has the taint.", labels=["node"])
    for node in result.nodes:
        verdict.add_metric([node.name, node.verdict], 1)
        tainted.add_metric([node.name], node.tainted)
    yield from (verdict, tainted)
    fresh = [each for each in result.nodes if each.verdict != "stale"]
    for field, meaning in _GAUGES.items():
        gauge = GaugeMetricFamily(_PREFIX + field, meaning, labels=["node", "measure"])
        for node, measure in ((n, m) for n in fresh for m in MEASURES):
            if (value := getattr(node[measure], field)) is not None:
                gauge.add_metric([node.name, measure], value)
        yield gauge
