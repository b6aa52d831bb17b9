"""One new pod, from what is in memory to a patch. Whatever is in doubt leaves the pod as it is."""

import asyncio
import time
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
from trimtab.k8s.pods import with_defaults
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Workload
from trimtab.operator.webhook import review
from trimtab.operator.webhook.cache import Memory
from trimtab.operator.webhook.logic.patch import patch_for
from trimtab.operator.webhook.logic.quotas import Bookings, Room
from trimtab.operator.webhook.logic.sizes import Offer, choose
from trimtab.operator.webhook.owners import PodController

_NEWS_SECONDS, _POLL_SECONDS = 0.25, 0.005


class Verdict(NamedTuple):
    result: str  # one of the few codes in docs/webhook.md
    patch: tuple[Document, ...] = ()
    workload: str = ""


class Admitter:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._bookings = memory, Bookings()

    async def admit(self, request: review.Request) -> Verdict:
        memory, namespace = self._memory, request.namespace
        metadata, pod = review.read_pod(request)
        controller = await self._controller(namespace, metadata)
        found = controller and memory.controller_informers.workload(namespace, controller)
        now, spec, verdict = int(time.monotonic() * 1000), pod.spec, Verdict("not-automated")
        ranges = [
            each for items in memory.limit_ranges.within(namespace).values() for each in items
        ]
        quotas = list(memory.quotas.within(namespace).values())
        if not memory.fresh:
            verdict = Verdict("stale")
        elif controller and found:
            room = Room(quotas, self._bookings.booked(namespace, now), controller.pods_to_create)
            offer = self._offer(*found, metadata, Offer(limit_ranges=ranges, room=room))
            choice = offer if isinstance(offer, str) else choose(pod, offer)
            if isinstance(choice, str):
                verdict = Verdict(choice)
            else:
                spec = resized(pod.spec, choice.sizes)
                verdict = Verdict(choice.reason, tuple(patch_for(pod, choice)), str(found[0].key))
        if quotas and not request.dry_run:
            self._bookings.book(namespace, with_defaults(spec, ranges), now)
        return verdict

    async def _controller(self, namespace: str, metadata: api.Metadata) -> PodController | None:
        """A new ReplicaSet's first pods may outrun its own news. Its name decides only the wait."""
        if not (reference := metadata.owner):
            return None
        controller_informers = self._memory.controller_informers
        likely = likely_parent(key_of(reference), metadata.labels or {})
        if likely and self._memory.automates(namespace, likely):
            with suppress(TimeoutError):
                async with asyncio.timeout(_NEWS_SECONDS):
                    while (
                        not controller_informers.find(namespace, reference) and self._memory.fresh
                    ):
                        await asyncio.sleep(_POLL_SECONDS)
        return controller_informers.find(namespace, reference)

    def _offer(
        self, workload: Workload, names: set[Owner], pod: api.Metadata, bounds: Offer
    ) -> Offer | str:
        """The leader may be down, so all that its status rests on is looked at again."""
        memory, namespace = self._memory, workload.namespace
        orders = memory.orders(namespace, workload.uid or "")
        if not (orders and (status := orders.automation)) or status.version != AUTOMATION_VERSION:
            return "not-automated"
        if status.stands_back or not workload.target:
            return "stands-back"
        if (space := memory.annotations(namespace)) is None or not memory.is_legible(namespace):
            return "stale"
        policies = memory.policies_for(workload)
        ruling, terms = policies.ruling(workload), policies.terms(workload)
        if policies.cluster.problem or not (ruling.settings and terms):
            return "policy"
        if (ruling.policy, ruling.given) != (orders.policy, orders.settings):
            return "policy"
        try:
            check_namespace(namespace, policies.cluster.rules)
            layers = (pod.annotations or {}, workload.annotations, space)
            check_opt_out({"metadata": {"annotations": each}} for each in layers)
        except Refusal as refusal:
            return str(refusal.outcome)
        if memory.is_paused(namespace):
            return "paused"
        if not names.isdisjoint(memory.vpas.within(namespace).values()):
            return "vpa"
        hpas = memory.hpas.within(namespace).values()
        return replace(
            bounds,
            containers=status.containers,
            resources=ruling.settings.resources,
            pinned={pin for each in hpas if each.scaled in names for pin in each.resources},
            allow_qos_change=ruling.settings.allow_qos_change,
            startup_cpu=terms.startup_cpu,
        )
