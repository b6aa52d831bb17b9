"""Compares a store with what the cache holds of it, without reading its usage again."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from trimtab.base.series import Ints
from trimtab.base.tasks import together
from trimtab.base.times import Span
from trimtab.k8s.workloads import Incident, Kill
from trimtab.usage.profiling.history import History
from trimtab.usage.profiling.sample_counts import Gaps, Recount, SampleCounts, SeriesName
from trimtab.usage.samples import LONGEST_SCRAPE
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.naming import MEMORY, POD_OWNER, Names, Naming
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, name_batches

Event = TypeVar("Event", Kill, Incident)

_RESTART_REASON = "kube_pod_container_status_last_terminated_reason"
_KILL_REASONS = [
    f"kube_pod_{container}_status_{reason}_reason"
    for container in ("container", "init_container")
    for reason in ("terminated", "last_terminated")
]


def _name_of(labels: Labels, names: Names, metric: str = "") -> SeriesName:
    metric = metric or labels.get("__name__", "")
    return metric, labels.get(names.pod, ""), labels.get(names.container, "")


def _narrowed(selector: Selector, *matchers: Matcher) -> Selector:
    return Selector(selector.metric, (*selector.matchers, *matchers))


class Recounter:
    def __init__(self, store: Prometheus, naming: Naming) -> None:
        self._store = store
        self._naming = naming

    async def has_more(
        self, selectors: Sequence[Selector], counts: SampleCounts, span: Span
    ) -> bool:
        """Whether the store has samples in `span` that were not among those counted."""
        names, by_metric = self._naming.usage, {each.metric: each for each in selectors}
        gaps = Gaps(counts, span, MEMORY)
        # The store's index names the series of which nothing at all was read.
        wanted = [s for s in selectors if s.metric == MEMORY or gaps.is_lacking(s.metric)]
        listed = (_name_of(each, names) for each in await self._store.label_sets(wanted, span))

        async def finds_more(recount: Recount, pods: list[str]) -> bool:
            metric, container, part = recount
            selector = _narrowed(by_metric[metric], Matcher.any_of(names.pod, pods))
            if container is not None:
                selector = _narrowed(selector, Matcher(names.container, "=", container))
            by = (names.pod, names.container)
            found: dict[SeriesName, float] = defaultdict(float)
            for labels, count in await self._store.counts(selector, by, part):
                found[_name_of(labels, names, metric)] += count
            return any(count > gaps.counted(name, part) for name, count in found.items())

        recounts = gaps.recounts(name for name in listed if all(name)).items()
        asked = (finds_more(each, batch) for each, pods in recounts for batch in name_batches(pods))
        return any(await together(*asked))

    async def state_samples(self, namespace: str, pods: Sequence[str], span: Span) -> int:
        """How often kube-state-metrics reported these pods, and any container that restarted."""
        scope = (Matcher(self._naming.state.namespace, "=", namespace), *self._naming.cluster)
        named = (Matcher.any_of(self._naming.state.pod, batch) for batch in name_batches(pods))
        selectors = [Selector(POD_OWNER, (*scope, each)) for each in named]
        selectors.append(Selector(_RESTART_REASON, scope))
        asked = (self._store.counts(each, (), span) for each in selectors)
        return round(sum(count for rows in await together(*asked) for _, count in rows))

    async def lost(self, namespace: str, missing: History) -> History:
        """Returns those kills and incidents whose samples the store no longer has.

        The store has withdrawn the others. After a gap, for example, an old kill passes for a new
        one until the gap is filled.
        """
        killed = Matcher("reason", "=", "OOMKilled")
        reasons = [Selector(metric, (killed,)) for metric in _KILL_REASONS]
        owners = [Selector(POD_OWNER)]
        return History(
            kills=await self._unsampled(namespace, missing.kills, reasons, 0),
            incidents=await self._unsampled(namespace, missing.incidents, owners, LONGEST_SCRAPE),
        )

    async def _unsampled(
        self, namespace: str, events: Sequence[Event], selectors: Sequence[Selector], slack: int
    ) -> tuple[Event, ...]:
        """The events whose pod has no sample of these series within `slack` of their time."""
        names = self._naming.state
        sampled: dict[str, list[Ints]] = defaultdict(list)
        for pods in name_batches({each.pod for each in events}):
            times = [each.time for each in events if each.pod in pods]
            scope = (Matcher(names.namespace, "=", namespace), Matcher.any_of(names.pod, pods))
            scoped = [_narrowed(each, *scope, *self._naming.cluster) for each in selectors]
            span = Span(min(times) - slack, max(times) + slack + 1)
            for piece in await self._store.samples(scoped, span):
                sampled[piece.labels.get(names.pod, "")].append(piece.decode().times)
        return tuple(
            each
            for each in events
            if not any((np.abs(times - each.time) <= slack).any() for times in sampled[each.pod])
        )
