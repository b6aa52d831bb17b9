"""Owners, OOM kills and other incidents over time, mostly from kube-state-metrics."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import structs

from trimtab.base.series import Scraped
from trimtab.base.tasks import together
from trimtab.base.times import DAY, HOUR, Span
from trimtab.k8s.oom_kills import LONGEST_GAP, KillSeries, kills_in
from trimtab.k8s.ownership import NOBODY, Link, job_group
from trimtab.k8s.workloads import Kill, Owner
from trimtab.usage.profiling.duplicates import one_at_a_time
from trimtab.usage.profiling.history import History
from trimtab.usage.samples import LOOKAHEAD, LOOKBACK
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.naming import POD_OWNER, Names, Naming
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Piece, Selector, whole_series
from trimtab.usage.sources.prometheus.signals import (
    CONTAINER_PREFIXES,
    LAST_REASON,
    NAMES_PER_REQUEST,
    TERMINATED_REASON,
    SignalReader,
)

_JOB_LABELS = "kube_job_labels"
_OOM = Matcher("reason", "=", "OOMKilled")
_OF_MEMORY = Matcher("resource", "=", "memory")
# By the end of the metric's name: the field of KillSeries that it fills, and its filter.
_KILL_METRICS = {
    LAST_REASON: ("last_killed", (_OOM,)),
    TERMINATED_REASON: ("killed", (_OOM,)),
    "status_restarts_total": ("restarts", ()),
    "resource_limits": ("limit", (_OF_MEMORY,)),
    "resource_requests": ("request", (_OF_MEMORY,)),
}
_REASONS = [p + ending for p in CONTAINER_PREFIXES for ending in (LAST_REASON, TERMINATED_REASON)]
_FAILURE = Matcher("reason", "!=", "Completed")


class StateReader:
    def __init__(self, store: Prometheus, naming: Naming, job_label: str | None) -> None:
        self._store = store
        self._naming = naming
        self._names = naming.state
        self._cluster = naming.cluster
        self._job_label = job_label
        self._keeps_reasons: dict[Span, bool] = {}

    async def read(
        self, namespace: str, span: Span, searched: Sequence[Span] | None = None
    ) -> History:
        """Incidents cost the most to find, so `searched` may limit them to parts of `span`."""
        scope = (Matcher(self._names.namespace, "=", namespace), *self._cluster)
        owners = [POD_OWNER, "kube_replicaset_owner", "kube_job_owner"]
        selectors = [Selector(metric, scope) for metric in owners]
        for prefix in CONTAINER_PREFIXES:
            selectors.append(Selector(prefix + LAST_REASON, scope))
            selectors.append(Selector(prefix + TERMINATED_REASON, (*scope, _FAILURE)))
        if self._job_label:
            selectors.append(Selector(_JOB_LABELS, scope))
        extended = Span(span.start - LOOKBACK, span.end)
        found = await self._store.label_sets(selectors, extended)
        links = frozenset(self._links(found))
        endings = [each for each in found if each.get("__name__") in _REASONS]

        has_reasons = await self._has_reasons(endings, span)
        signals = (
            SignalReader(self._store, self._naming, namespace, part, links, endings)
            for part in searched or [span]
            if part.length
        )
        parts = await together(
            *(each.read(restarts_have_reasons=has_reasons) for each in signals),
            *(self._killed(prefix, scope, endings, span) for prefix in CONTAINER_PREFIXES),
        )
        return History.join([History(links=links), *parts])

    async def _has_reasons(self, endings: Sequence[Labels], span: Span) -> bool:
        """Whether the store keeps the reasons for restarts, which makes a long search cheaper."""
        metric = CONTAINER_PREFIXES[0] + LAST_REASON
        if span.length < DAY:
            return False
        if any(each["__name__"] == metric for each in endings):
            self._keeps_reasons[span] = True
        if span not in self._keeps_reasons:
            lately = Span(span.end - HOUR, span.end)
            anywhere = await self._store.label_sets([Selector(metric, self._cluster)], lately)
            self._keeps_reasons[span] = bool(anywhere)
        return self._keeps_reasons[span]

    async def _killed(
        self, prefix: str, scope: Sequence[Matcher], endings: Sequence[Labels], span: Span
    ) -> History:
        own = (each for each in endings if each["__name__"].startswith(prefix))
        pods = sorted({e.get(self._names.pod, "") for e in own if e.get(_OOM.label) == _OOM.value})
        kills: list[Kill] = []
        for first in range(0, len(pods), NAMES_PER_REQUEST):
            which = Matcher.any_of(self._names.pod, pods[first : first + NAMES_PER_REQUEST])
            selectors = [
                Selector(prefix + ending, (*scope, which, *matchers))
                for ending, (_, matchers) in _KILL_METRICS.items()
            ]
            kills += await self._kills(selectors, prefix, span)
        return History(kills=tuple(kills))

    async def _kills(self, selectors: Sequence[Selector], prefix: str, span: Span) -> list[Kill]:
        extended = Span(span.start - LOOKBACK, span.end + LOOKAHEAD)
        pieces = await self._store.samples(selectors, extended)
        kills, first_sights = self._kills_within(pieces, prefix, span)
        # Such a kill may be an old one that shows again after a gap.
        if first_sights and (since := min(first_sights) - LONGEST_GAP) < extended.start:
            earlier = await self._store.samples(selectors, Span(since, extended.start))
            kills, _ = self._kills_within([*earlier, *pieces], prefix, span)
        return kills

    def _kills_within(
        self, pieces: Sequence[Piece], prefix: str, span: Span
    ) -> tuple[list[Kill], list[int]]:
        """Also the times of those that their container's very first sample reports."""
        kills: list[Kill] = []
        first_sights = []
        for key, node, series in _kill_series(pieces, prefix, self._names):
            own = [kill for kill in kills_in(series, *key) if span.holds(kill.time)]
            first = min((each.times[0] for each in series if len(each.times)), default=None)
            first_sights += [kill.time for kill in own if kill.time == first]
            kills += (structs.replace(kill, node=node) for kill in own)
        return kills, first_sights

    def _links(self, found: Sequence[Labels]) -> Iterator[Link]:
        children = {
            POD_OWNER: ("Pod", self._names.pod),
            "kube_replicaset_owner": ("ReplicaSet", "replicaset"),
            "kube_job_owner": ("Job", "job_name"),
        }
        for labels in found:
            metric = labels.get("__name__", "")
            if metric in children and labels.get("owner_is_controller") != "false":
                kind, label = children[metric]
                yield Link(Owner(kind, labels.get(label, "")), _owner(labels))
            elif metric == _JOB_LABELS and self._job_label:
                label = "label_" + _as_label_name(self._job_label)
                if value := labels.get(label):
                    job = Owner("Job", labels.get("job_name", ""))
                    yield Link(job, job_group(self._job_label, value))


def _as_label_name(key: str) -> str:
    """As kube-state-metrics spells a Kubernetes label's key."""
    return re.sub("([a-z0-9])([A-Z])", r"\1_\2", re.sub("[^a-zA-Z0-9_]", "_", key)).lower()


def _owner(labels: Labels) -> Owner:
    kind = labels.get("owner_kind", "")
    # A static pod is "owned" by its node.
    return NOBODY if kind in ("", "<none>", "Node") else Owner(kind, labels.get("owner_name", ""))


def _kill_series(
    pieces: Sequence[Piece], prefix: str, names: Names
) -> Iterator[tuple[tuple[str, str, str], str, KillSeries]]:
    """With the pod's name and uid, the container's name, and the node if the series name it."""
    containers: dict[tuple[str, str, str], dict[str, list[Scraped]]] = defaultdict(dict)
    for labels, readings in whole_series(pieces):
        if known := _KILL_METRICS.get(labels.get("__name__", "").removeprefix(prefix)):
            key = (labels.get(names.pod, ""), labels.get("uid", ""), names.container_of(labels))
            containers[key].setdefault(known[0], []).append(Scraped(labels, readings))
    for key, fields in containers.items():
        merged = {name: one_at_a_time(parts) for name, parts in fields.items()}
        # Other series may carry the node of kube-state-metrics itself.
        limits = (each.labels for each in fields.get("limit", ()))
        node = max(
            (each.get("exported_node") or each.get("node", "") for each in limits), default=""
        )
        yield key, node, KillSeries(**merged)
