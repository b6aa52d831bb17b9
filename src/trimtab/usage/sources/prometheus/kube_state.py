"""Reads pods' owners and OOM kills from kube-state-metrics, and adds their other incidents."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from msgspec import structs

from trimtab.base.series import Ints, Scraped
from trimtab.base.tasks import together
from trimtab.base.times import DAY, HOUR, Span
from trimtab.k8s.attribution import NO_OWNER, OwnerLink, job_group
from trimtab.k8s.oom_kills import LONGEST_GAP, OomKillSeries, oom_kills_in
from trimtab.k8s.owners import API_VERSIONS
from trimtab.k8s.pod_groups import ROLE_LABELS, PodTraits
from trimtab.k8s.workloads import Incident, OomKill, Owner
from trimtab.usage.cache.verified import PodListing, Termination
from trimtab.usage.profiling.duplicates import merge_gauges
from trimtab.usage.profiling.history import History
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKAHEAD, LOOKBACK
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.cluster_receiver import ClusterReceiver
from trimtab.usage.sources.prometheus.incidents import (
    CONTAINER_PREFIXES,
    LAST_REASON,
    TERMINATED_REASON,
    IncidentReader,
)
from trimtab.usage.sources.prometheus.naming import POD_OWNER, LabelNames, Naming
from trimtab.usage.sources.prometheus.series import (
    NAMES_PER_REQUEST,
    Labels,
    Matcher,
    Piece,
    Selector,
    name_batches,
    whole_series,
)

_Event = TypeVar("_Event", OomKill, Incident)

_JOB_LABELS = "kube_job_labels"
_POD_LABELS, _CONTAINER_INFO = "kube_pod_labels", "kube_pod_container_info"
# Pods of these owners are never grouped by a label of their own. A Node owns static pods.
_CONTROLLERS = {*API_VERSIONS, "Node"} - {"Pod"}
_OOM = Matcher("reason", "=", "OOMKilled")
_OF_MEMORY = Matcher("resource", "=", "memory")
# By the end of the metric's name: the field of OomKillSeries that it fills, and its filter.
_OOM_KILL_METRICS = {
    LAST_REASON: ("last_killed", (_OOM,)),
    TERMINATED_REASON: ("killed", (_OOM,)),
    "status_restarts_total": ("restarts", ()),
    "resource_limits": ("limit", (_OF_MEMORY,)),
    "resource_requests": ("request", (_OF_MEMORY,)),
}
_REASONS = [p + ending for p in CONTAINER_PREFIXES for ending in (LAST_REASON, TERMINATED_REASON)]
_RESTART_REASON = CONTAINER_PREFIXES[0] + LAST_REASON
_FAILURE = Matcher("reason", "!=", "Completed")


class StateReader:
    """Reads all of a namespace's History except its usage."""

    def __init__(
        self, backend: Backend, naming: Naming, job_label: str | None, metrics: Collection[str]
    ) -> None:
        """`metrics` are those of `incidents.SEARCHED_METRICS` that the backend may have."""
        self._metrics = metrics
        self._backend: Backend | ClusterReceiver = backend
        if naming.receiver:
            self._backend = ClusterReceiver(backend, naming.receiver)
            naming = replace(naming, state=naming.receiver.labels)
        self._naming = naming
        self._names = naming.state
        self._job_label = job_label
        self._keeps_reasons: dict[Span, bool] = {}

    async def read(
        self, namespace: str, span: Span, searched: Sequence[Span], earlier: PodListing | None
    ) -> tuple[History, PodListing]:
        """Reads the owners and OOM kills in `span`, and the incidents in its `searched` parts.

        With an `earlier` listing of how `span` begins, only the rest of it is listed.
        """
        scope = self._naming.scope(self._names, namespace)
        found: list[Labels] = []
        listing = await self._extended(scope, earlier, span) if earlier else None
        if not listing:
            found = await self._list(scope, span)
            listing = PodListing(span, frozenset(self._links(found)), self._terminations(found))
        _, links, ended = listing

        has_reasons = await self._has_reasons(ended, span)
        readers = (
            IncidentReader(
                self._backend, self._naming, namespace, part, links, ended, self._metrics
            )
            for part in searched
            if part.length
        )
        parts = await together(
            *(each.read(restarts_have_reasons=has_reasons) for each in readers),
            *(self._oom_killed(prefix, scope, ended, span) for prefix in CONTAINER_PREFIXES),
            self._pod_traits(scope, found, Span(span.start - LOOKBACK, span.end)),
        )
        return History.join([History(links=links), *parts]), listing

    async def _list(self, scope: tuple[Matcher, ...], span: Span) -> list[Labels]:
        """Lists the series that give owners, termination reasons and the labels of Jobs."""
        owners = [POD_OWNER, "kube_replicaset_owner", "kube_job_owner"]
        selectors = [Selector(metric, scope) for metric in owners]
        for prefix in CONTAINER_PREFIXES:
            selectors.append(Selector(prefix + LAST_REASON, scope))
            selectors.append(Selector(prefix + TERMINATED_REASON, (*scope, _FAILURE)))
        if self._job_label:
            selectors.append(Selector(_JOB_LABELS, scope))
            labelled = Matcher(_as_label_name(self._job_label), "!=", "")
            selectors.append(Selector(_POD_LABELS, (*scope, labelled)))
        return await self._backend.label_sets(selectors, Span(span.start - LOOKBACK, span.end))

    async def _extended(
        self, scope: tuple[Matcher, ...], earlier: PodListing, span: Span
    ) -> PodListing | None:
        """Adds the end of `span` to an earlier listing. None means that all must be listed."""
        if self._job_label:  # a listing does not keep the labels of pods
            return None
        found = await self._list(scope, Span(earlier.span.end, span.end))
        links = earlier.links.union(self._links(found))
        # Of an object's two owners, one may have left the window since.
        if len({link.child for link in links}) < len(links):
            return None
        return PodListing(span, links, earlier.terminations | self._terminations(found))

    def _terminations(self, found: Sequence[Labels]) -> frozenset[Termination]:
        return frozenset(
            Termination(metric, each.get(self._names.pod, ""), each.get("uid"), each.get("reason"))
            for each in found
            if (metric := each.get("__name__", "")) in _REASONS
        )

    async def _pod_traits(
        self, scope: Sequence[Matcher], found: Sequence[Labels], span: Span
    ) -> History:
        """Links each pod that --group-jobs-by may group to its label, role and containers."""
        if not (key := self._job_label):
            return History()
        pod = self._names.pod
        controlled = {
            each.get(pod)
            for each in found
            if each.get("__name__") == POD_OWNER and each.get("owner_kind") in _CONTROLLERS
        }
        labelled = [
            (each[pod], each)
            for each in found
            if each.get("__name__") == _POD_LABELS and pod in each and each[pod] not in controlled
        ]
        containers: dict[str, set[str]] = defaultdict(set)
        for batch in name_batches({name for name, _ in labelled}):
            selector = Selector(_CONTAINER_INFO, (*scope, Matcher.any_of(pod, batch)))
            for each in await self._backend.label_sets([selector], span):
                containers[each.get(pod, "")].add(self._names.container_of(each))
        exported = {label: _as_label_name(label) for label in (key, *ROLE_LABELS)}
        links = set()
        for name, each in labelled:
            labels = {label: each.get(spelled, "") for label, spelled in exported.items()}
            traits = PodTraits.of(key, labels, containers[name])
            links.add(OwnerLink(Owner("Pod", name), traits.as_parent()))
        return History(links=frozenset(links))

    async def count_samples(self, namespace: str, pods: Sequence[str], span: Span) -> int:
        """Counts these pods' kube_pod_owner samples, plus all samples of restart reasons."""
        scope = self._naming.scope(self._names, namespace)
        named = (Matcher.any_of(self._names.pod, batch) for batch in name_batches(pods))
        selectors = [Selector(POD_OWNER, (*scope, each)) for each in named]
        selectors.append(Selector(_RESTART_REASON, scope))
        asked = (self._backend.counts(each, (), span) for each in selectors)
        return round(sum(count for rows in await together(*asked) for _, count in rows))

    async def lost(self, namespace: str, missing: History) -> History:
        """Returns those cached OOM kills and incidents whose samples the backend no longer has.

        The others were mistaken. After a gap, for example, an old OOM kill looks like a new one
        until the gap is filled.
        """
        reasons, owners = [Selector(metric, (_OOM,)) for metric in _REASONS], [Selector(POD_OWNER)]
        return History(
            oom_kills=await self._unsampled(namespace, missing.oom_kills, reasons, 0),
            incidents=await self._unsampled(namespace, missing.incidents, owners, LONGEST_SCRAPE),
        )

    async def _unsampled(
        self, namespace: str, events: Sequence[_Event], selectors: Sequence[Selector], slack: int
    ) -> tuple[_Event, ...]:
        """Returns the events whose pod has no sample of these series within `slack` of them."""
        pod, scope = self._names.pod, self._naming.scope(self._names, namespace)
        sampled: dict[str, list[Ints]] = defaultdict(list)
        for pods in name_batches({each.pod for each in events}):
            times = [each.time for each in events if each.pod in pods]
            scoped = [each.narrowed(*scope, Matcher.any_of(pod, pods)) for each in selectors]
            span = Span(min(times) - slack, max(times) + slack + 1)
            for piece in await self._backend.samples(scoped, span):
                sampled[piece.labels.get(pod, "")].append(piece.decode().times)
        return tuple(
            each
            for each in events
            if not any((np.abs(times - each.time) <= slack).any() for times in sampled[each.pod])
        )

    async def _has_reasons(self, ended: Collection[Termination], span: Span) -> bool:
        """Whether the backend keeps the reasons for restarts, which makes a long search cheaper."""
        if span.length < DAY:
            return False
        if any(each.metric == _RESTART_REASON for each in ended):
            self._keeps_reasons[span] = True
        if span not in self._keeps_reasons:
            lately = Span(span.end - HOUR, span.end)
            anywhere = [Selector(_RESTART_REASON, self._naming.cluster)]
            self._keeps_reasons[span] = bool(await self._backend.label_sets(anywhere, lately))
        return self._keeps_reasons[span]

    async def _oom_killed(
        self, prefix: str, scope: Sequence[Matcher], ended: Collection[Termination], span: Span
    ) -> History:
        """Reads the OOM kills of containers or of init containers, as `prefix` says."""
        own = (each for each in ended if each.metric.startswith(prefix))
        pods = sorted({each.pod for each in own if each.reason == _OOM.value})
        oom_kills: list[OomKill] = []
        for first in range(0, len(pods), NAMES_PER_REQUEST):
            which = Matcher.any_of(self._names.pod, pods[first : first + NAMES_PER_REQUEST])
            selectors = [
                Selector(prefix + ending, (*scope, which, *matchers))
                for ending, (_, matchers) in _OOM_KILL_METRICS.items()
            ]
            oom_kills += await self._read_oom_kills(selectors, prefix, span)
        return History(oom_kills=tuple(oom_kills))

    async def _read_oom_kills(
        self, selectors: Sequence[Selector], prefix: str, span: Span
    ) -> list[OomKill]:
        extended = Span(span.start - LOOKBACK, span.end + LOOKAHEAD)
        pieces = await self._backend.samples(selectors, extended)
        oom_kills, at_first_sample = self._oom_kills_within(pieces, prefix, span)
        # Such an OOM kill may be an old one that shows again after a gap.
        if at_first_sample and (since := min(at_first_sample) - LONGEST_GAP) < extended.start:
            earlier = await self._backend.samples(selectors, Span(since, extended.start))
            oom_kills, _ = self._oom_kills_within([*earlier, *pieces], prefix, span)
        return oom_kills

    def _oom_kills_within(
        self, pieces: Sequence[Piece], prefix: str, span: Span
    ) -> tuple[list[OomKill], list[int]]:
        """Returns the OOM kills in `span`, and the times of any at a series' first sample."""
        oom_kills: list[OomKill] = []
        at_first_sample = []
        for key, node, series in _oom_kill_series(pieces, prefix, self._names):
            own = [oom_kill for oom_kill in oom_kills_in(series, *key) if span.holds(oom_kill.time)]
            first = min((each.times[0] for each in series if len(each.times)), default=None)
            at_first_sample += [oom_kill.time for oom_kill in own if oom_kill.time == first]
            oom_kills += (structs.replace(oom_kill, node=node) for oom_kill in own)
        return oom_kills, at_first_sample

    def _links(self, found: Sequence[Labels]) -> Iterator[OwnerLink]:
        children = {
            POD_OWNER: ("Pod", self._names.pod),
            "kube_replicaset_owner": ("ReplicaSet", "replicaset"),
            "kube_job_owner": ("Job", "job_name"),
        }
        key = self._job_label
        for labels in found:
            metric = labels.get("__name__", "")
            if metric in children and labels.get("owner_is_controller") != "false":
                kind, label = children[metric]
                yield OwnerLink(Owner(kind, labels.get(label, "")), _owner(labels))
            elif metric == _JOB_LABELS and key and (value := labels.get(_as_label_name(key))):
                yield OwnerLink(Owner("Job", labels.get("job_name", "")), job_group(key, value))


def _as_label_name(key: str) -> str:
    """Spells the key of a Kubernetes label as kube-state-metrics does."""
    name = re.sub("([a-z0-9])([A-Z])", r"\1_\2", re.sub("[^a-zA-Z0-9_]", "_", key))
    return f"label_{name.lower()}"


def _owner(labels: Labels) -> Owner:
    kind = labels.get("owner_kind", "")
    # A static pod is "owned" by its node.
    return NO_OWNER if kind in ("", "<none>", "Node") else Owner(kind, labels.get("owner_name", ""))


def _oom_kill_series(
    pieces: Sequence[Piece], prefix: str, names: LabelNames
) -> Iterator[tuple[tuple[str, str, str], str, OomKillSeries]]:
    """Yields each container's (pod, pod UID, name), its node, and its OomKillSeries."""
    containers: dict[tuple[str, str, str], dict[str, list[Scraped]]] = defaultdict(dict)
    for labels, readings in whole_series(pieces):
        if known := _OOM_KILL_METRICS.get(labels.get("__name__", "").removeprefix(prefix)):
            key = (labels.get(names.pod, ""), labels.get("uid", ""), names.container_of(labels))
            containers[key].setdefault(known[0], []).append(Scraped(labels, readings))
    for key, fields in containers.items():
        merged = {name: merge_gauges(parts) for name, parts in fields.items()}
        # Other series may carry the node of kube-state-metrics itself.
        limits = (each.labels for each in fields.get("limit", ()))
        node = max(
            (each.get("exported_node") or each.get("node", "") for each in limits), default=""
        )
        yield key, node, OomKillSeries(**merged)
