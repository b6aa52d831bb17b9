"""Works out which pods `tune` may propose, by passing each size through `recommend`'s bounds."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Side, round_up
from trimtab.features.autoscale.logic.replay import UNBOUNDED
from trimtab.features.autoscale.logic.tuning import PodOffer, hourly_cost
from trimtab.features.recommend.logic.bounds.caps import QuotaLedger, with_default_priority
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.logic.workloads import plan_workload
from trimtab.features.recommend.model.report import UNREAD_POLICY, Recommendation
from trimtab.k8s.autoscaling import Metric
from trimtab.k8s.pods import as_admitted, pod_requests, with_resources
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Container, PodSpec, Workload
from trimtab.sizing.estimates import Estimate, HpaEffect
from trimtab.sizing.hpa.headroom import unevenness
from trimtab.sizing.hpa.metrics import request_of

_SETTINGS_NOTES = ("policy", UNREAD_POLICY, "annotated")
_LIMIT_MARGIN = 1.1  # of a CPU limit, over the usage at which the HPA adds pods


class BoundedPod(NamedTuple):
    """A pod whose CPU is as near to a wanted size as the workload's bounds allow."""

    offer: PodOffer
    spec: PodSpec
    rows: list[Recommendation]  # their notes say which bounds moved the request
    replica_bound: Note | None  # what sets the offer's `most_replicas`


class PodBounds:
    """Sizes a workload's pod for a wanted request, exactly as `recommend` would for an estimate.

    `usage` is the mean CPU of each container that the HPA's `metric` measures. `most` is the
    user's limit on the replicas. With `must_grow`, no change of request is too small to make.
    """

    def __init__(
        self,
        examined: ExaminedWorkload,
        metric: Metric,
        usage: Mapping[str, float],
        most: int | None,
        *,
        must_grow: bool = False,
    ) -> None:
        self._examined, self._metric, self._most = examined, metric, most
        workload, settings, context = examined.workload, examined.settings, examined.context
        self._template = as_admitted(
            with_default_priority(workload), context.namespace.limit_ranges
        )
        self._workload = _without_target(workload, metric)
        self._settings = replace(
            settings, resources=("cpu",), min_change=0 if must_grow else settings.min_change
        )
        # Quotas bound the number of pods, which is not yet known, rather than the size of each.
        self._context = replace(context, quotas=QuotaLedger(Namespace(workload.namespace, ())))
        total = math.fsum(usage.values())
        self._shares = {name: mean / total for name, mean in usage.items() if mean}
        self.unevenness = unevenness(examined.loads[max(usage, key=usage.__getitem__)])
        measured = [each for each in self._template.containers if each.name in usage]
        # No patch reaches an injected container, or changes what a pod reserves as a whole.
        fixed = "cpu" not in settings.resources or self._template.resources.requests != Amounts()
        self._usage = {c.name: usage[c.name] for c in measured if not (fixed or c.injected)}
        kept = (c.resources.requests.cpu or 0 for c in measured if c.name not in self._usage)
        self._kept = round(1000 * sum(kept))
        self._known: dict[int | None, BoundedPod] = {}

    def nearest(self, request: int | None) -> BoundedPod:
        """Returns the pod nearest to a request in millicores, or for None the pod as it is."""
        if request not in self._known:
            self._known[request] = self._bounded(request)
        return self._known[request]

    def _bounded(self, request: int | None) -> BoundedPod:
        wanted = _split(request - self._kept, self._usage) if request and self._usage else {}
        findings = [
            each._replace(
                evidence=replace(each.evidence, hpa=HpaEffect()),  # today's target is no floor
                estimate=Estimate(
                    Amounts(wanted.get(each.subject.container.name)),
                    tuple(note for note in each.estimate.notes if note.code in _SETTINGS_NOTES),
                ),
            )
            for each in self._examined.findings
        ]
        rows = plan_workload(self._workload, findings, self._context, self._settings).rows
        rows = [self._without_unreached_minimum(row) for row in rows]
        spec = with_resources(self._template, [row.recommended for row in rows])
        most, bound = self._most_replicas(spec)
        offer = PodOffer(
            request_of(self._workload.name, spec, "cpu", self._metric.container),
            hourly_cost(pod_requests(spec), self._settings.prices),
            most,
            self.limit_of(spec),
            self._most_usage(spec),
        )
        return BoundedPod(offer, spec, rows, bound)

    def _without_unreached_minimum(self, row: Recommendation) -> Recommendation:
        """Drops the note that CPU is at the minimum, if another bound has kept it higher."""
        least = round_up("cpu", self._settings.minimum.cpu or 0)
        if (row.recommended.requests.cpu or 0) <= least:
            return row
        return structs.replace(row, notes=tuple(n for n in row.notes if n.code != "minimum"))

    def limit_of(self, spec: PodSpec) -> int:
        """Returns the millicores of measured usage at which a pod reaches one of its CPU limits."""
        limits = [self._usage_at(each, "limits") for each in spec.containers]
        return _millicores(min(*limits, spec.resources.limits.cpu or math.inf))

    def _most_usage(self, spec: PodSpec) -> int:
        """Returns the mean usage up to which even the busiest pod's containers are large enough.

        What a bound adds to one container's request is of no use to another container.
        """
        most = self.limit_of(spec) / _LIMIT_MARGIN
        most = min(most, request_of(self._workload.name, spec, "cpu", self._metric.container))
        if spec.resources.requests == Amounts():
            own = (each for each in spec.containers if not each.injected)
            most = min([most, *(1000 * self._usage_at(each, "requests") for each in own)])
        return _millicores(most / 1000 / self.unevenness)

    def _usage_at(self, container: Container, side: Side) -> float:
        """Returns the measured cores at which a container reaches its request or its limit."""
        amount, share = container.resources[side].cpu, self._shares.get(container.name)
        return amount / share if amount and share else math.inf

    def _most_replicas(self, spec: PodSpec) -> tuple[int, Note | None]:
        workload = self._examined.workload
        bounds: list[tuple[int, Note | None]] = [(UNBOUNDED, None)]
        if self._most:
            message = f"It may have at most {self._most:,} replicas, as max-replicas says."
            bounds.append((self._most, Note("max-replicas", message)))
        for pods, quota in self._examined.context.quotas.free_for(workload, spec):
            most = max(0, min(UNBOUNDED, _without_surge(workload, pods)))
            message = f"{quota} leaves room for {most:,} replicas"
            surge = ", beside the extra pods of a rollout" if most < pods else ""
            bounds.append((most, Note("quota", f"{message}{surge}.")))
        return min(bounds, key=lambda each: each[0])


def _millicores(cores: float) -> int:
    return max(1, round(min(1000 * cores, UNBOUNDED)))


def _without_target(workload: Workload, metric: Metric) -> Workload:
    """Returns the workload with the tuned metric off CPU, so that it no longer holds the request.

    The HPA's other metrics keep their places, by which their conversions name them.
    """
    (autoscaler,) = workload.autoscalers
    metrics = (structs.replace(m, type="Pods") if m is metric else m for m in autoscaler.metrics)
    return structs.replace(
        workload, autoscalers=(structs.replace(autoscaler, metrics=tuple(metrics)),)
    )


def _without_surge(workload: Workload, pods: int) -> int:
    """Returns the most replicas that come to no more than `pods` during a rollout."""
    surge = str(workload.max_surge)
    if surge.endswith("%"):
        return min(pods * 100 // (100 + int(surge[:-1])), pods - workload.surges)
    return pods - max(int(surge), workload.surges)


def _split(request: int, usage: Mapping[str, float]) -> dict[str, float]:
    """Splits millicores among containers by their usage. The busiest takes the remainder."""
    total, busiest = math.fsum(usage.values()) or 1, max(usage, key=usage.__getitem__)
    parts = {name: max(1, round(request * mean / total)) for name, mean in usage.items()}
    parts[busiest] = max(1, parts[busiest] + request - sum(parts.values()))
    return {name: part / 1000 for name, part in parts.items()}
