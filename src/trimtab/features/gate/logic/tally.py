"""Gathers a run's readings, and gives their percentiles and what is missing from them."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from trimtab.base.notes import Note, some_of
from trimtab.base.times import to_datetime
from trimtab.features.gate.model import PERCENTILES, GateSummary, Kind, Measured, Percentiles
from trimtab.usage.live.model import NodeSample, PodSample, Reading

Identity = tuple[Kind, str, str, str]  # with the namespace, pod and container


def percentiles(samples: Iterable[float]) -> Percentiles | None:
    """By nearest rank, so up to 99 samples the 99th is the maximum."""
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


class Tally:
    def __init__(self) -> None:
        self._series: defaultdict[Identity, _Series] = defaultdict(_Series)
        self._listed: set[Identity] = set()  # containers, with a reading or not
        self._answers: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}

    def expect(self, node: str) -> None:
        """Before a probe, so that a node is missed even if the run ends before its turn."""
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
                identity: Identity = "container", pod.namespace, pod.name, each.name
                self._listed.add(identity)
                self._add(identity, node, each.usage)

    def add_processes(self, host: str, readings: dict[str, Reading]) -> None:
        self._answers[host] += 1
        for name, reading in readings.items():
            pod, _, container = name.partition("/")
            self._add(("process", "", pod, container), host, reading)

    def _add(self, identity: Identity, node: str, reading: Reading | None) -> None:
        if reading is None or not (_is_known(reading.cpu) or _is_known(reading.memory)):
            return
        series = self._series[identity]
        if reading.time <= series.latest.get(node, -1):  # polled faster than the kubelet measures
            return
        series.latest[node] = reading.time
        if reading.cpu is not None and _is_known(reading.cpu):
            series.cpu.append(reading.cpu)
        if reading.memory is not None and _is_known(reading.memory):
            series.memory.append(int(reading.memory))

    def summary(self, start: int, end: int) -> GateSummary:
        """Not yet judged. A node counts as unreached if it missed most of its probes."""
        ordered = sorted(self._series.items())
        unreached = {
            node: reason
            for node, reason in sorted(self._reasons.items())
            if self._answers[node] < max(1, self._failures[node])
        }
        patchy = sorted(self._failures.keys() - unreached.keys())
        early = [
            "/".join(identity[2:])
            for identity, series in ordered
            if identity[0] == "container" and max(series.latest.values()) < start
        ]
        notes = []
        if patchy:
            message = f"some probes of {some_of(patchy)} failed: {self._reasons[patchy[0]]}"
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
                Measured(*identity, percentiles(series.cpu), percentiles(series.memory))
                for identity, series in ordered
            ),
            unreached=unreached,
            notes=tuple(notes),
        )


def _is_known(amount: float | None) -> bool:
    return amount is not None and 0 <= amount < 2**64
