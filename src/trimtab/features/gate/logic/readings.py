"""Collects the readings of a run, and reduces them to percentiles."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from trimtab.base.notes import Note, some_of
from trimtab.base.times import to_datetime
from trimtab.features.gate.model import PERCENTILES, GateSummary, Kind, Measured, Percentiles
from trimtab.usage.live.model import NodeSample, PodSample, Reading

_SeriesKey = tuple[Kind, str, str, str]  # kind, namespace, pod and container


def percentiles(samples: Iterable[float]) -> Percentiles | None:
    """Returns nearest-rank percentiles, or None with no samples. Below 100, p99 is the maximum."""
    ordered = sorted(samples)
    count = len(ordered)
    if not count:
        return None
    return Percentiles(count, *(ordered[-(-count * each // 100) - 1] for each in PERCENTILES))


class _Series:
    def __init__(self) -> None:
        self.cpu = array("d")
        self.memory = array("Q")
        self.latest: dict[str, int] = {}  # by node, since a pod may move and clocks differ


class RunReadings:
    """Accumulates each container's readings, and each node's successful and failed probes."""

    def __init__(self) -> None:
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

    def add_node(self, sample: NodeSample, wanted: Callable[[PodSample], bool]) -> None:
        node = sample.name
        self._answers[node] += 1
        for each in sample.system:
            self._add(("system", "", node, each.name), node, each.usage)
        for pod in filter(wanted, sample.pods):
            for each in pod.containers:
                key: _SeriesKey = "container", pod.namespace, pod.name, each.name
                self._listed.add(key)
                self._add(key, node, each.usage)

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
        if reading.memory is not None and _is_known(reading.memory):
            series.memory.append(int(reading.memory))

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
            containers=tuple(
                Measured(*key, percentiles(series.cpu), percentiles(series.memory))
                for key, series in ordered
            ),
            unreached=unreached,
            notes=tuple(notes),
        )


def _is_known(amount: float | None) -> bool:
    return amount is not None and 0 <= amount < 2**64
