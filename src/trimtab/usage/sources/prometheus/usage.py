"""A namespace's usage from cAdvisor's series, one stretch of bounded size at a time."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from trimtab.base.series import Scraped
from trimtab.base.tasks import map_ahead
from trimtab.base.times import HOUR, Span
from trimtab.k8s.ownership import Attribution, Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.profiling.history import Group
from trimtab.usage.profiling.rates import pod_usage, rates_of
from trimtab.usage.profiling.sample_counts import SampleCounter
from trimtab.usage.profiling.throttling import is_throttled
from trimtab.usage.samples import LOOKAHEAD, LOOKBACK, PodUsage
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.naming import (
    CPU,
    MEMORY,
    START_TIME,
    ClusterCheck,
    Names,
    Naming,
)
from trimtab.usage.sources.prometheus.series import Matcher, Piece, Selector, decoded, joined

PERIODS = "container_cpu_cfs_periods_total"
THROTTLED = "container_cpu_cfs_throttled_periods_total"

STRETCH_BYTES = 32 * 2**20
_GENTLE_STRETCH_BYTES = 4 * 2**20
# Per container and hour, until a reply shows the real figure: three series at 15 s, in chunks.
_ASSUMED_BYTES = 5000
_JSON_FACTOR = 4
_DECODED_AHEAD = 4  # containers; they differ so much in size that with fewer a thread sits idle
_MOST_NAMES = 25  # in one matcher, which keeps the URL short


@dataclass(frozen=True)
class Stretch:
    span: Span
    pieces: list[Piece]
    names: Names
    counter: SampleCounter | None

    def groups(self, ownership: Ownership) -> Iterator[Group]:
        """Decodes one workload container at a time, so that little is ever held decoded.

        A second thread decodes the next few while the caller reduces this one.
        """
        by_pod = _by_container(self.pieces, self.names)
        attributions = {pod: ownership.of(pod) for pod in {pod for pod, _ in by_pod} if pod}
        members = defaultdict(list)
        for pod, container in sorted(by_pod):
            if pod:
                # Pods of no workload are kept apart: together they could be the whole namespace.
                members[attributions[pod].workload or pod, container].append(pod)
        batches = (
            [piece for pod in pods for piece in by_pod[pod, container]]
            for (_, container), pods in members.items()
        )
        for ((_, container), pods), parts in zip(
            members.items(), map_ahead(decoded, batches, _DECODED_AHEAD), strict=True
        ):
            _count(self.counter, parts, self.names, self.span)
            rest = iter(parts)
            usage = [
                _usage(pod, attributions[pod], islice(rest, len(by_pod[pod, container])))
                for pod in pods
            ]
            yield Group(container, usage, [attributions[pod] for pod in pods])


def _count(
    counter: SampleCounter | None, parts: Iterable[Scraped], names: Names, span: Span
) -> None:
    if not counter:
        return
    for labels, readings in parts:
        if (metric := labels.get("__name__", "")) != PERIODS:
            name = metric, labels.get(names.pod, ""), labels.get(names.container, "")
            counter.add(name, readings.times, span)


def _by_container(pieces: Iterable[Piece], names: Names) -> dict[tuple[str, str], list[Piece]]:
    """By the names of the pod and the container."""
    found = defaultdict(list)
    for piece in pieces:
        labels = piece.labels
        found[labels.get(names.pod, ""), labels.get(names.container, "")].append(piece)
    return found


def _where_throttled(
    pieces: Sequence[Piece], names: Names, span: Span, counter: SampleCounter | None
) -> tuple[list[Piece], list[tuple[str, str]]]:
    """The pieces without the throttling counters that hardly move, and whose those are that do.

    A counter that stands still is small to send. That of all periods never stands still, so it is
    read only where it is needed.
    """
    kept = [piece for piece in pieces if piece.labels.get("__name__") != THROTTLED]
    counters = (piece for piece in pieces if piece.labels.get("__name__") == THROTTLED)
    throttled = []
    for key, own in _by_container(counters, names).items():
        series = joined(parts := decoded(own))
        moved = any((each.readings.values != each.readings.values[:1]).any() for each in series)
        if moved and is_throttled(rates_of(series), span):
            kept += own
            throttled.append(key)
        else:
            _count(counter, parts, names, span)
    return kept, throttled


def _narrowed_to(containers: Sequence[tuple[str, str]], names: Names) -> Iterator[Matcher]:
    for label, values in zip(
        (names.pod, names.container), zip(*containers, strict=True), strict=True
    ):
        if len(distinct := set(values)) <= _MOST_NAMES:
            yield Matcher.any_of(label, sorted(distinct))


def _usage(pod: str, attribution: Attribution, parts: Iterable[Scraped]) -> PodUsage:
    by_metric = defaultdict(list)
    for part in parts:
        by_metric[part.labels.get("__name__")].append(part)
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
    def __init__(self, store: Prometheus, naming: Naming, check: ClusterCheck) -> None:
        self._store = store
        self._naming = naming
        self._check = check
        self._budget = _GENTLE_STRETCH_BYTES if store.manners.gentle else STRETCH_BYTES
        self._density: float | None = None  # the latest reply's bytes per container and hour

    def selectors(self, namespace: str) -> list[Selector]:
        """The series that are read of every container."""
        names = self._naming.usage
        matchers = (
            Matcher(names.namespace, "=", namespace),
            Matcher(names.container, "!=", ""),  # the pod's own cgroup
            Matcher(names.container, "!=", "POD"),  # the pause container
            *self._naming.cluster,
        )
        return [Selector(metric, matchers) for metric in (CPU, MEMORY, START_TIME, THROTTLED)]

    async def stretches(
        self,
        namespace: Namespace,
        span: Span,
        counter: SampleCounter | None = None,
    ) -> AsyncIterator[Stretch]:
        """Oldest first, cut on whole hours. Each also holds LOOKBACK and LOOKAHEAD.

        `counter` is given the samples of each series in `selectors` as they are decoded.
        """
        names, selectors = self._naming.usage, self.selectors(namespace.name)
        matchers = selectors[0].matchers
        containers = running_containers(namespace)
        density = None
        while span.length:
            assumed = _ASSUMED_BYTES * (1 if self._store.streams else _JSON_FACTOR)
            per_hour = containers * (density or self._density or assumed)
            hours = max(1, int(self._budget / per_hour))
            part = Span(span.start, min(span.end, (span.start // HOUR + hours) * HOUR))
            extended = Span(part.start - LOOKBACK, part.end + LOOKAHEAD)
            pieces = await self._store.samples(selectors, extended)
            await self._check.ensure_ours(piece.labels for piece in pieces)
            if pieces:
                measured = sum(piece.size for piece in pieces) / containers / extended.length * HOUR
                # Usage may have begun late in the stretch, so the estimate falls only by steps.
                floor = (density or self._density or assumed) / 6
                density = max(measured, floor)
                self._density = max(min(density, assumed), (self._density or 0) / 2)
            pieces, throttled = _where_throttled(pieces, names, part, counter)
            if throttled:
                periods = Selector(PERIODS, (*matchers, *_narrowed_to(throttled, names)))
                pieces += await self._store.samples([periods], extended)
            yield Stretch(part, pieces, names, counter)
            del pieces
            span = Span(part.end, span.end)


def running_containers(namespace: Namespace) -> int:
    """A measure of how much there is to read."""
    return max(
        1, sum(len(w.spec.containers) * max(1, w.replicas or 0) for w in namespace.workloads)
    )
