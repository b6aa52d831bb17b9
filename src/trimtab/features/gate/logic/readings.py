"""Collects the readings of a run, and reduces them to percentiles."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import RESOURCES
from trimtab.base.times import to_datetime
from trimtab.features.gate.logic.requests import RequestHistory
from trimtab.features.gate.model import (
    PERCENTILES,
    GateSummary,
    Kind,
    Measured,
    Percentiles,
    WorkloadTotal,
    nearest_rank,
)
from trimtab.k8s.attribution import likely_workload_name
from trimtab.usage.live.model import NodeSample, PodSample, Reading

_SeriesKey = tuple[Kind, str, str, str]  # kind, namespace, pod and container


def percentiles(samples: Iterable[float]) -> Percentiles | None:
    """Returns nearest-rank percentiles, or None with no samples. Below 100, p99 is the maximum."""
    ordered = sorted(samples)
    count = len(ordered)
    if not count:
        return None
    return Percentiles(count, *(nearest_rank(ordered, each) for each in PERCENTILES))


class _Series:
    def __init__(self) -> None:
        self.cpu = array("d")
        self.memory = array("Q")
        self.times = {resource: array("q") for resource in RESOURCES}  # of those readings
        self.latest: dict[str, int] = {}  # by node, since a pod may move and clocks differ


class ContainerReading(NamedTuple):
    namespace: str
    pod: str
    container: str
    node: str
    usage: Reading


class _Total:
    """Accumulates a container's usage summed over its workload's replicas, one sum a round."""

    def __init__(self) -> None:
        self.cpu = array("d")
        self.memory: list[int] = []
        self.replicas = 0
        self._summed: set[tuple[str, int]] = set()

    def add(self, replicas: list[ContainerReading]) -> None:
        summed = {(each.pod, each.usage.time) for each in replicas}
        if summed <= self._summed:  # polled faster than the kubelets measure
            return
        self._summed = summed
        self.replicas = max(self.replicas, len(replicas))
        if cpu := [each.usage.cpu or 0 for each in replicas if _is_known(each.usage.cpu)]:
            self.cpu.append(min(sum(cpu), 2**64))
        if memory := [each.usage.memory or 0 for each in replicas if _is_known(each.usage.memory)]:
            self.memory.append(min(int(sum(memory)), 2**64))


class RunReadings:
    """Accumulates each container's readings, and each node's successful and failed probes."""

    def __init__(
        self,
        workload: Callable[[str, str, str], str] = lambda _, pod, node: likely_workload_name(
            pod, node
        ),
        requests: Callable[[str, str, str], RequestHistory | None] = lambda *container: None,
    ) -> None:
        """Both functions take a namespace and a pod, and then a node or a container."""
        self._workload, self._requests = workload, requests
        self._last_rounds: dict[str, list[ContainerReading]] = {}
        self._totals: defaultdict[tuple[str, str, str], _Total] = defaultdict(_Total)
        self._series: defaultdict[_SeriesKey, _Series] = defaultdict(_Series)
        self._listed: set[_SeriesKey] = set()  # containers, with a reading or not
        self._answers: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}

    def expect(self, node: str) -> None:
        """Records that a probe starts, so that the node is reported if it never answers."""
        self._reasons.setdefault(node, "the run ended before it answered")

    def fail(self, node: str, reason: str) -> None:
        self._failures[node] += 1
        self._reasons[node] = reason

    @contextmanager
    def round(self, nodes: str) -> Iterator[list[ContainerReading]]:
        """Yields a list for one round's readings, and then adds them to the workloads' totals.

        Masters and workers have rounds of their own, so `nodes` names the group. The other group
        counts with its last round.
        """
        readings: list[ContainerReading] = []
        try:
            yield readings
        finally:  # a node that hangs until the run ends must not cost the other nodes' totals
            self._last_rounds[nodes] = readings
            if readings:
                self._add_totals()

    def _add_totals(self) -> None:
        replicas = defaultdict(list)
        for readings in self._last_rounds.values():
            for each in readings:
                workload = self._workload(each.namespace, each.pod, each.node)
                replicas[each.namespace, workload, each.container].append(each)
        for key, readings in replicas.items():
            self._totals[key].add(readings)

    def add_node(
        self, sample: NodeSample, wanted: Callable[[PodSample], bool]
    ) -> list[ContainerReading]:
        """Records a node's sample, and returns the readings of the wanted pods' containers."""
        node, readings = sample.name, []
        self._answers[node] += 1
        for each in sample.system:
            self._add(("system", "", node, each.name), node, each.usage)
        for pod in filter(wanted, sample.pods):
            for each in pod.containers:
                key: _SeriesKey = "container", pod.namespace, pod.name, each.name
                self._listed.add(key)
                self._add(key, node, each.usage)
                if each.usage:
                    readings.append(ContainerReading(*key[1:], node, each.usage))
        return readings

    def add_processes(self, host: str, readings: dict[str, Reading]) -> None:
        self._answers[host] += 1
        for name, reading in readings.items():
            pod, _, container = name.partition("/")
            self._add(("process", "", pod, container), host, reading)

    def _add(self, key: _SeriesKey, node: str, reading: Reading | None) -> None:
        if reading is None or not (_is_known(reading.cpu) or _is_known(reading.memory)):
            return
        series = self._series[key]
        if reading.time <= series.latest.get(node, -1):  # polled faster than the kubelet measures
            return
        series.latest[node] = reading.time
        if reading.cpu is not None and _is_known(reading.cpu):
            series.cpu.append(reading.cpu)
            series.times["cpu"].append(reading.time)
        if reading.memory is not None and _is_known(reading.memory):
            series.memory.append(int(reading.memory))
            series.times["memory"].append(reading.time)

    def summary(self, start: int, end: int) -> GateSummary:
        """Summarizes the readings, with no verdict. A node that failed most probes is unreached."""
        ordered = sorted(self._series.items())
        unreached = {
            node: reason
            for node, reason in sorted(self._reasons.items())
            if self._answers[node] < max(1, self._failures[node])
        }
        flaky = sorted(self._failures.keys() - unreached.keys())
        early = [
            "/".join(key[2:])
            for key, series in ordered
            if key[0] == "container" and max(series.latest.values()) < start
        ]
        notes = []
        if flaky:
            message = f"some probes of {some_of(flaky)} failed: {self._reasons[flaky[0]]}"
            notes.append(Note("missed-probes", message))
        if unread := ["/".join(each[2:]) for each in sorted(self._listed - self._series.keys())]:
            message = f"the kubelets listed {some_of(unread)} with no usage, so none was checked"
            notes.append(Note("no-readings", message))
        if early:
            message = (
                f"the only readings of {some_of(early)} are from just before the run, since a "
                "kubelet measures every 10 to 20 s; use a longer run"
            )
            notes.append(Note("early-readings", message))
        return GateSummary(
            start=to_datetime(start),
            end=to_datetime(end),
            containers=tuple(self._measured(key, series) for key, series in ordered),
            totals=tuple(
                WorkloadTotal(*key, each.replicas, percentiles(each.cpu), percentiles(each.memory))
                for key, each in sorted(self._totals.items())
            ),
            unreached=unreached,
            notes=tuple(notes),
        )

    def _measured(self, key: _SeriesKey, series: _Series) -> Measured:
        kind, namespace, pod, container = key
        usage = percentiles(series.cpu), percentiles(series.memory)
        if kind != "container":
            return Measured(*key, *usage)
        workload = self._workload(namespace, pod, next(iter(series.latest)))
        if not (history := self._requests(namespace, pod, container)):
            return Measured(*key, *usage, workload)
        resized = {}
        for resource in RESOURCES:
            amounts = series.cpu if resource == "cpu" else series.memory
            readings = zip(series.times[resource], amounts, strict=True)
            if pair := history.usage_at_request(resource, readings):
                resized[resource] = pair
        return Measured(*key, *usage, workload, history.latest, resized)


def _is_known(amount: float | None) -> bool:
    return amount is not None and 0 <= amount < 2**64
