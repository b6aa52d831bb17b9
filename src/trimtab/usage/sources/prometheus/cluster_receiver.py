"""Derives kube-state-metrics' series from those of OpenTelemetry's k8s_cluster receiver.

The receiver gives each container's restart count and memory size. Its series say why the container
last ended only if that attribute is enabled, and who owns the pod only if the k8sattributes
processor added that. No series is derived from an attribute that is missing.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from trimtab.base.grouping import group_by
from trimtab.base.series import Readings, Scraped, concat, select
from trimtab.base.times import Span
from trimtab.usage.samples import LOOKBACK
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.live_pods import has_random_name
from trimtab.usage.sources.prometheus.naming import POD_OWNER, ReceiverNames
from trimtab.usage.sources.prometheus.series import (
    Labels,
    Matcher,
    Piece,
    Selector,
    label_list,
    whole_series,
)

_RESTARTS = "kube_pod_container_status_restarts_total"
_REASON = "kube_pod_container_status_last_terminated_reason"
_LIMITS, _REQUESTS = "kube_pod_container_resource_limits", "kube_pod_container_resource_requests"
_FROM_RESTARTS = (_RESTARTS, _REASON, POD_OWNER, "kube_replicaset_owner", "kube_job_owner")
_DERIVED_LABELS = ("reason", "resource")


class ClusterReceiver:
    """Answers for kube-state-metrics, with those methods of Backend that its readers call."""

    def __init__(self, backend: Backend, stored: ReceiverNames) -> None:
        self.summaries = backend.summaries
        self._backend = backend
        self._names = stored.labels
        self._restarts = stored.restarts
        self._reason = self._label("container.status.last_terminated_reason")
        self._sources = dict.fromkeys(_FROM_RESTARTS, stored.restarts)
        self._sources |= {_LIMITS: stored.limit, _REQUESTS: stored.request}

    def _label(self, attribute: str) -> str:
        name = f"k8s.{attribute}"
        return name if "." in self._names.pod else name.replace(".", "_")

    def _stored(self, selectors: Sequence[Selector]) -> list[Selector]:
        """Returns the selectors to send. Those of cAdvisor's metrics stay as they are."""
        stored = (
            Selector(
                self._sources.get(metric, metric),
                tuple(each for each in matchers if each.label not in _DERIVED_LABELS),
            )
            for metric, matchers in selectors
            if metric in self._sources or not metric.startswith("kube_")
        )
        return list(dict.fromkeys(stored))

    def _subject(self, labels: Mapping[str, str]) -> Labels:
        names = self._names
        subject = {k: labels.get(k, "") for k in (names.namespace, names.pod, names.container)}
        uid, node = (labels.get(self._label(each), "") for each in ("pod.uid", "node.name"))
        return subject | {"uid": uid, "node": node}

    async def label_sets(self, selectors: Sequence[Selector], span: Span) -> list[Labels]:
        stored = self._stored(selectors)
        found: list[Labels] = []
        for labels in await self._backend.label_sets(stored, span) if stored else ():
            subject = self._subject(labels)
            found += (subject | each for each in self._owners(labels))
            if reason := labels.get(self._reason):
                found.append(subject | {"__name__": _REASON, "reason": reason})
        return [labels for labels in found if _is_selected(labels, selectors)]

    def _owners(self, labels: Labels) -> Iterator[Labels]:
        def named(kind: str) -> str:
            return labels.get(self._label(f"{kind.lower()}.name"), "")

        def owner(metric: str, kind: str, name: str, **child: str) -> Labels:
            return {"__name__": metric, "owner_kind": kind, "owner_name": name, **child}

        pod, deployment = labels.get(self._names.pod, ""), named("Deployment")
        parents = {kind: named(kind) for kind in ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")}
        # By default the processor names a pod's Deployment, but not its ReplicaSet.
        if has_random_name(pod) and pod.rsplit("-", 2)[0] == deployment:
            parents["ReplicaSet"] = pod.rpartition("-")[0]
        yield from [owner(POD_OWNER, kind, name) for kind, name in parents.items() if name][:1]
        if deployment and (replicas := parents["ReplicaSet"]):
            yield owner("kube_replicaset_owner", "Deployment", deployment, replicaset=replicas)
        if named("CronJob") and parents["Job"]:
            yield owner("kube_job_owner", "CronJob", named("CronJob"), job_name=parents["Job"])

    async def samples(self, selectors: Sequence[Selector], span: Span) -> list[Piece]:
        stored = self._stored(selectors)
        pieces = await self._backend.samples(stored, span) if stored else []
        by_metric = group_by(whole_series(pieces), lambda each: each.labels.get("__name__"))
        found: list[Scraped] = []
        restarts = by_metric.pop(self._restarts, [])
        for runs in group_by(restarts, lambda s: tuple(self._subject(s.labels).values())).values():
            found += self._statuses(runs)
        for metric in (_LIMITS, _REQUESTS):
            for labels, readings in by_metric.pop(self._sources[metric], []):
                size = {"__name__": metric, "resource": "memory"}
                found.append(Scraped(self._subject(labels) | size, readings))
        found = [each for each in found if _is_selected(each.labels, selectors)]
        found += (each for others in by_metric.values() for each in others)
        return [Piece(dict(labels), partial(Readings, *readings), 0) for labels, readings in found]

    def _statuses(self, runs: Sequence[Scraped]) -> Iterator[Scraped]:
        """Joins one container's series, of which a new one begins whenever an attribute changes."""
        times, counts = concat([each.readings for each in runs])
        reasons = np.repeat(
            [each.labels.get(self._reason, "") for each in runs],
            [len(each.readings.times) for each in runs],
        )
        # A collector that is scraped repeats a series for some minutes after the next has begun.
        order = np.lexsort((-counts, times))
        order = order[np.unique(times[order], return_index=True)[1]]
        subject, reasons = self._subject(runs[0].labels), reasons[order]
        ones = Readings(times[order], np.ones(len(order)))
        yield Scraped(subject | {"__name__": _RESTARTS}, Readings(times[order], counts[order]))
        yield Scraped(subject | {"__name__": POD_OWNER}, ones)  # shows only when the pod was seen
        for reason in set(reasons.tolist()) - {""}:
            labels = subject | {"__name__": _REASON, "reason": reason}
            yield Scraped(labels, select(ones, reasons == reason))

    async def counts(
        self, selector: Selector, by: Sequence[str], span: Span
    ) -> list[tuple[Labels, float]]:
        (stored,) = self._stored([selector])
        if selector.metric == _REASON:
            stored = stored.narrowed(Matcher(self._reason, "!=", ""))
        return await self._backend.counts(stored, by, span)

    async def restarted(self, scope: tuple[Matcher, ...], span: Span) -> list[Labels]:
        """Lists the pods and containers whose restart count changed in `span`."""
        series = Selector(self._restarts, scope)
        by = label_list([self._names.pod, self._names.container])

        def query(period: str) -> str:
            ends = (f"{f} by ({by}) ({f}_over_time({series}{period}))" for f in ("max", "min"))
            return " > ".join(ends)

        return [labels for labels, _ in await self.summaries(query, span, overlap=LOOKBACK)]


def _is_selected(labels: Mapping[str, str], selectors: Sequence[Selector]) -> bool:
    """Whether a derived series passes the parts of a selector that the backend could not check."""
    return any(
        metric == labels["__name__"]
        and all(
            (labels.get(label) == value) == (operator == "=")
            for label, operator, value in matchers
            if label in _DERIVED_LABELS
        )
        for metric, matchers in selectors
    )
