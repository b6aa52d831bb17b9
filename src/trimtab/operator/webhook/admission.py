"""Decides the patch for one new pod, from the cache alone. Any doubt leaves the pod as it is."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from trimtab.cluster.guard.logic.protections import check_namespace, check_opt_out
from trimtab.cluster.guard.model import Refusal
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.model.status import Document
from trimtab.k8s.attribution import likely_parent
from trimtab.k8s.crds.automation import AUTOMATION_VERSION
from trimtab.k8s.owners import key_of
from trimtab.k8s.pods import as_admitted, with_defaults
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Workload
from trimtab.operator.webhook import review
from trimtab.operator.webhook.cache import PodController, WebhookCache
from trimtab.operator.webhook.logic import sizes

_INFORMER_WAIT_SECONDS, _POLL_SECONDS = 0.25, 0.005


class Admission(NamedTuple):
    code: str  # one of those in docs/webhook.md
    patch: Sequence[Document] = ()
    workload: str = ""


class Admitter:
    def __init__(self, cache: WebhookCache) -> None:
        self._cache, self._reservations = cache, sizes.QuotaReservations()

    async def admit(self, request: review.AdmissionRequest) -> Admission:
        cache, namespace = self._cache, request.namespace
        metadata, pod = review.read_pod(request)
        controller = await self._controller(namespace, metadata)
        found = controller and cache.controllers.workload(namespace, controller)
        now, spec, result = int(time.monotonic() * 1000), pod.spec, Admission("not-automated")
        ranges = [each for items in cache.limit_ranges.within(namespace).values() for each in items]
        quotas = list(cache.quotas.within(namespace).values())
        if not cache.fresh:
            result = Admission("stale")
        elif controller and found:
            reserved = self._reservations.reserved(namespace, now)
            others = cache.controllers.missing_beside(found[0]) if quotas else []
            missing = [(as_admitted(template, ranges), count) for template, count in others]
            headroom = sizes.QuotaHeadroom(quotas, reserved, controller.pods_to_create, missing)
            bounds = sizes.SizingInputs(limit_ranges=ranges, headroom=headroom)
            inputs = self._sizing_inputs(*found, metadata, bounds)
            choice = inputs if isinstance(inputs, str) else sizes.choose(pod, inputs)
            if isinstance(choice, str):
                result = Admission(choice)
            else:
                spec = resized(pod.spec, choice.sizes)
                result = Admission(choice.reason, review.patch_for(pod, choice), str(found[0].key))
        if quotas and not request.dry_run:
            self._reservations.reserve(namespace, with_defaults(spec, ranges), now)
        return result

    async def _controller(self, namespace: str, metadata: api.Metadata) -> PodController | None:
        if not (reference := metadata.owner):
            return None
        informers = self._cache.controllers
        # A new ReplicaSet's first pods may arrive before its watch event. Its name decides only
        # whether to wait for that; the match is by UID.
        likely = likely_parent(key_of(reference), metadata.labels or {})
        if likely and self._cache.automates(namespace, likely):
            with suppress(TimeoutError):
                async with asyncio.timeout(_INFORMER_WAIT_SECONDS):
                    while not informers.find(namespace, reference) and self._cache.fresh:
                        await asyncio.sleep(_POLL_SECONDS)
        return informers.find(namespace, reference)

    def _sizing_inputs(
        self, workload: Workload, names: set[Owner], pod: api.Metadata, bounds: sizes.SizingInputs
    ) -> sizes.SizingInputs | str:
        """Returns the inputs for sizing a pod, or the result code for why it must not be sized.

        The leader may be down, so whatever the published status rests on is checked again.
        """
        cache, namespace = self._cache, workload.namespace
        published = cache.status_of(namespace, workload.uid or "")
        status = published.automation if published else None
        if not (published and status) or status.version != AUTOMATION_VERSION:
            return "not-automated"
        if status.stands_back or not workload.target:
            return "stands-back"
        on_namespace = cache.annotations(namespace)
        if on_namespace is None or not cache.is_decoded(namespace):
            return "stale"
        policies = cache.policies_for(workload)
        effective, automation = policies.effective(workload), policies.automation_of(workload)
        if policies.cluster.problem or not (effective.settings and automation):
            return "policy"
        if (effective.policy, effective.given) != (published.policy, published.settings):
            return "policy"
        try:
            check_namespace(namespace, policies.cluster.rules)
            layers = (pod.annotations or {}, workload.annotations, on_namespace)
            check_opt_out({"metadata": {"annotations": each}} for each in layers)
        except Refusal as refusal:
            return str(refusal.outcome)
        if cache.is_paused(namespace):
            return "paused"
        if not names.isdisjoint(cache.vpas.within(namespace).values()):
            return "vpa"
        hpas = cache.hpas.within(namespace).values()
        return replace(
            bounds,
            containers=status.containers,
            resources=effective.settings.resources,
            hpa_scaled={pair for each in hpas if each.scaled in names for pair in each.resources},
            allow_qos_change=effective.settings.allow_qos_change,
            startup_cpu=automation.startup_cpu,
        )
