"""Reads a namespace's usage under each scheme in use, in stretches of time that fit in memory."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from trimtab.base.grouping import group_by
from trimtab.base.series import Scraped
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, Span
from trimtab.k8s.attribution import Attribution, Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.profiling.history import UsageGroup
from trimtab.usage.profiling.rates import pod_usage, rates_of
from trimtab.usage.profiling.reduce import is_throttled
from trimtab.usage.profiling.sample_counts import SampleCounter
from trimtab.usage.samples import LOOKAHEAD, LOOKBACK, PodUsage
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.cluster_filter import ClusterFilter
from trimtab.usage.sources.prometheus.memory_peaks import PeakReader
from trimtab.usage.sources.prometheus.naming import (
    CPU,
    MEMORY,
    PERIODS,
    START_TIME,
    THROTTLED,
    LabelNames,
)
from trimtab.usage.sources.prometheus.series import (
    NAMES_PER_REQUEST,
    Matcher,
    Piece,
    Selector,
    decoded_ahead,
    joined,
)
from trimtab.usage.sources.prometheus.translation import SchemeReader, SchemeTranslator

STRETCH_BYTES = 32 * 2**20
_GENTLE_STRETCH_BYTES = 4 * 2**20
# Per container and hour, until a reply shows the real figure: three series at 15 s, in chunks.
_ASSUMED_BYTES = 5000
_JSON_FACTOR = 4
# However short a stretch is, each container's series take about 12 KB in it, mostly for labels.
CONTAINERS_AT_ONCE = 6000
_UNDIVIDED = 2 * HOUR  # parts of a shorter span would each get the same labels, and most chunks


@dataclass(frozen=True)
class Stretch:
    """A namespace's series for one part of the window, still encoded."""

    span: Span
    pieces: list[Piece]
    names: LabelNames
    counter: SampleCounter | None

    def groups(self, ownership: Ownership) -> Iterator[UsageGroup]:
        """Yields each workload container's usage. To save memory, this uses up `pieces`."""
        by_pod = _by_container(self.pieces, self.names)
        self.pieces.clear()
        attributions = {pod: ownership.of(pod) for pod in {pod for pod, _ in by_pod} if pod}
        pods_by_group = defaultdict(list)
        for pod, container in sorted(by_pod):
            if pod:
                # Pods of no workload are kept apart: together they could be the whole namespace.
                pods_by_group[attributions[pod].workload or pod, container].append(pod)
        order = [(pod, container) for (_, container), pods in pods_by_group.items() for pod in pods]
        samples = _decoded_in_turn(by_pod, order)
        for (_, container), pods in pods_by_group.items():
            usage = []
            for pod, parts in zip(pods, samples, strict=False):
                _count(self.counter, parts, self.names, self.span)
                usage.append(_usage(pod, attributions[pod], parts))
            yield UsageGroup(container, usage, [attributions[pod] for pod in pods])


def _decoded_in_turn(
    pieces: dict[tuple[str, str], list[Piece]], order: Sequence[tuple[str, str]]
) -> Iterator[list[Scraped]]:
    """Yields the samples of each container in `order`, and removes its entry from `pieces`."""
    sizes = [len(pieces[key]) for key in order]
    parts = decoded_ahead(piece for key in order for piece in pieces.pop(key))
    return (list(islice(parts, size)) for size in sizes)


def _count(
    counter: SampleCounter | None, parts: Iterable[Scraped], names: LabelNames, span: Span
) -> None:
    if not counter:
        return
    for labels, readings in parts:
        if (metric := labels.get("__name__", "")) != PERIODS:
            name = metric, labels.get(names.pod, ""), labels.get(names.container, "")
            counter.add(name, readings.times, span)


def _by_container(pieces: Iterable[Piece], names: LabelNames) -> dict[tuple[str, str], list[Piece]]:
    """Groups pieces by the names of their pod and container."""
    found = defaultdict(list)
    for piece in pieces:
        labels = piece.labels
        found[labels.get(names.pod, ""), labels.get(names.container, "")].append(piece)
    return found


def _where_throttled(
    pieces: Sequence[Piece], names: LabelNames, span: Span, counter: SampleCounter | None
) -> tuple[list[Piece], list[tuple[str, str]]]:
    """Returns `pieces` less near-idle throttling counters, and the throttled containers.

    A counter that stands still is small to send. The counter of all CFS periods never stands still,
    so it is read only for the containers that are listed.
    """
    kept = [piece for piece in pieces if piece.labels.get("__name__") != THROTTLED]
    counters = (piece for piece in pieces if piece.labels.get("__name__") == THROTTLED)
    throttled = []
    by_pod = _by_container(counters, names)
    samples = _decoded_in_turn(dict(by_pod), list(by_pod))
    for (key, own), parts in zip(by_pod.items(), samples, strict=True):
        series = joined(parts)
        moved = any((each.readings.values != each.readings.values[:1]).any() for each in series)
        if moved and is_throttled(rates_of(series), span):
            kept += own
            throttled.append(key)
        else:
            _count(counter, parts, names, span)
    return kept, throttled


def _narrowed_to(containers: Sequence[tuple[str, str]], names: LabelNames) -> Iterator[Matcher]:
    """Yields matchers on these containers' pods and names, except one with too many values."""
    for label, values in zip(
        (names.pod, names.container), zip(*containers, strict=True), strict=True
    ):
        if len(distinct := set(values)) <= NAMES_PER_REQUEST:
            yield Matcher.any_of(label, sorted(distinct))


def _usage(pod: str, attribution: Attribution, parts: Iterable[Scraped]) -> PodUsage:
    by_metric = group_by(parts, lambda part: part.labels.get("__name__"))
    metrics = defaultdict(list, {name: joined(own) for name, own in by_metric.items()})
    return pod_usage(
        pod,
        attribution.revision,
        cpu=metrics[CPU],
        memory=metrics[MEMORY],
        start_times=metrics[START_TIME],
        periods=metrics[PERIODS],
        throttled=metrics[THROTTLED],
    )


class UsageReader:
    """Reads usage in time ranges, whose length it adapts to the size of earlier replies."""

    def __init__(self, backend: Backend, clusters: ClusterFilter) -> None:
        self._backend = backend
        self._naming = clusters.naming
        self._clusters = clusters
        self._schemes = SchemeReader(backend, self._naming)
        self._peaks = PeakReader(backend)
        self._stretch_bytes = _GENTLE_STRETCH_BYTES if backend.settings.gentle else STRETCH_BYTES
        self._density: float | None = None  # the latest reply's bytes per container and hour

    @property
    def _may_read_undivided(self) -> bool:
        return self._backend.streams and not self._backend.settings.gentle

    def selectors(self, namespace: str) -> list[Selector]:
        """Returns the selectors of the series that are read for every container."""
        names = self._naming.usage
        matchers = (*self._naming.scope(names, namespace), *names.only_containers)
        return [Selector(metric, matchers) for metric in (CPU, MEMORY, START_TIME, THROTTLED)]

    async def _with_peaks(
        self, selectors: Sequence[Selector], span: Span, ownership: Ownership
    ) -> list[Piece]:
        async def read(scheme: SchemeTranslator) -> list[Piece]:
            own = scheme.selectors(selectors)
            return scheme.pieces(await self._peaks.samples(own, span, scheme.exporter, ownership))

        found = await together(*map(read, self._schemes.translators))
        return [piece for pieces in found for piece in pieces]

    async def stretches(
        self,
        namespace: Namespace,
        span: Span,
        counter: SampleCounter | None,
        ownership: Ownership | None,
    ) -> AsyncIterator[Stretch]:
        """Reads `span` in stretches, oldest first and cut on whole hours.

        Each also holds the LOOKBACK before it and the LOOKAHEAD after it. `counter` is given the
        samples of each series as they are decoded. With `ownership`, memory may come as peaks.
        """
        names, selectors = self._naming.usage, self.selectors(namespace.name)
        matchers = selectors[0].matchers
        containers = running_containers(namespace)
        density = None
        while span.length:
            assumed = _ASSUMED_BYTES * (1 if self._backend.streams else _JSON_FACTOR)
            per_hour = containers * (density or self._density or assumed)
            hours = max(1, int(self._stretch_bytes / per_hour))
            part = Span(span.start, min(span.end, (span.start // HOUR + hours) * HOUR))
            if density is None and span.length <= _UNDIVIDED and self._may_read_undivided:
                part = span
            extended = Span(part.start - LOOKBACK, part.end + LOOKAHEAD)
            if ownership:
                pieces = await self._with_peaks(selectors, extended, ownership)
            else:
                pieces = await self._schemes.samples(selectors, extended)
            await self._clusters.ensure_ours(piece.labels for piece in pieces)
            if pieces:
                measured = sum(piece.size for piece in pieces) / containers / extended.length * HOUR
                # Usage may have begun late in the stretch, so the estimate falls only by steps.
                floor = (density or self._density or assumed) / 6
                density = max(measured, floor)
                self._density = max(min(density, assumed), (self._density or 0) / 2)
            pieces, throttled = _where_throttled(pieces, names, part, counter)
            if throttled:
                periods = Selector(PERIODS, (*matchers, *_narrowed_to(throttled, names)))
                pieces += await self._schemes.samples([periods], extended)
            yield Stretch(part, pieces, names, counter)
            del pieces
            span = Span(part.end, span.end)


def running_containers(namespace: Namespace) -> int:
    """Estimates how many containers a namespace runs, as a measure of how much there is to read."""
    return max(
        1, sum(len(w.spec.containers) * max(1, w.replicas or 0) for w in namespace.workloads)
    )
