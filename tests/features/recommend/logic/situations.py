"""Seeded pods with their usage, LimitRanges, quotas and nodes, and what a patch makes of them."""

import random
from dataclasses import dataclass, replace

from msgspec import structs

from tests.support import builders
from tests.support.builders import Seen, hpa
from trimtab.base.resources import (
    MI,
    RESOURCES,
    SIDES,
    Amounts,
    Resources,
    as_quantity,
    parse_amount,
)
from trimtab.base.times import DAY, HOUR
from trimtab.features.recommend.logic.patches import plan_patch
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.pods import as_admitted, pod_total, with_resources
from trimtab.k8s.snapshot import LimitRange, Node, Quota
from trimtab.k8s.workloads import Container, Pod, Requirement, Workload

_RATIOS = (1, 1.5, 2, 2.007, 4, 8, 10)
_SCOPES = ("NotBestEffort", "NotTerminating", "Terminating")


@dataclass(frozen=True)
class Situation:
    workload: Workload
    seen: tuple[Seen, ...]
    ranges: tuple[LimitRange, ...]
    quotas: tuple[Quota, ...]
    nodes: tuple[Node, ...]
    options: dict

    @property
    def pod(self):
        return as_admitted(self.workload.spec, self.ranges)

    def plan(self):
        bounds = {"ranges": self.ranges, "quotas": self.quotas, "nodes": self.nodes}
        return builders.plan(self.workload, *self.seen, **bounds, **self.options).rows

    def patched(self, rows):
        """Once the patch has been rolled out."""
        declared = {each.name: each.resources for each in self.workload.spec.containers}
        patch = plan_patch(rows)
        for edit in patch.edits if patch else ():
            sides = {side: declared[edit.row.container][side] for side in SIDES}
            for side, texts in edit.new.items():
                for resource, text in texts.items():
                    amount = text and parse_amount(resource, text)
                    sides[side] = sides[side].replace(resource, amount)
            declared[edit.row.container] = Resources(**sides)
        spec = with_resources(self.workload.spec, list(declared.values()))
        workload = _running(self.workload, spec, self.ranges, builders.NOW)
        for retarget in patch.first if patch else ():
            (each,) = retarget.conversions
            converted = hpa(each.resource, as_quantity(each.resource, each.average_value))
            workload = structs.replace(workload, autoscalers=converted)
        return replace(self, workload=workload)


def _running(workload, spec, ranges, created=0):
    pods = (Pod(pod.name, as_admitted(spec, ranges), created=created) for pod in workload.pods)
    return structs.replace(workload, spec=spec, pods=tuple(pods))


def situation(seed):
    return _Generator(seed).situation()


class _Generator(random.Random):
    """Bounds are drawn near the pod's size, so that they often bind and now and then refuse it."""

    def chance(self, share):
        return self.random() < share

    def scaled(self, resource, amount, low, high):
        amount *= low * (high / low) ** self.random()
        if resource == "cpu":
            return max(1, round(amount * 1000)) / 1000
        unit = self.choice((MI, MI, 10**6))
        return max(1, round(amount / unit)) * unit

    def typical(self, resource):
        if resource == "cpu" and self.chance(0.3):
            return float(self.randint(1, 4))
        return self.scaled(resource, 0.5 if resource == "cpu" else 512 * MI, 0.1, 6)

    def some(self, share, amount):
        return Amounts.of(lambda r: amount(r) if self.chance(share) else None)

    def resources(self, style):
        sizes = Amounts.of(self.typical)
        if style == "guaranteed":
            return Resources(self.choice((sizes, Amounts())), sizes)
        if style == "none":
            return Resources()
        limits = self.some(0.7, lambda r: max(sizes[r], self.scaled(r, sizes[r], 0.8, 4)))
        return Resources(self.some(0.85, lambda r: sizes[r]), limits)

    def seen(self, container):
        now = container.resources.requests.otherwise(container.resources.limits)
        need = self.some(0.93, lambda r: self.scaled(r, now[r] or self.typical(r), 0.1, 5))
        used = Amounts.of(lambda r: need[r] and self.scaled(r, need[r], 0.6, 1.05))
        kills = ()
        if self.chance(0.2):
            at = container.resources.limits.memory
            at = self.choice((at, at, self.typical("memory")))
            ago = self.choice((HOUR, HOUR, 20 * DAY))
            kills = (builders.kill(at and str(at), ago=ago, container=container.name),)
        texts = (builders.spelled(Resources(each)) for each in (need, used))
        return Seen(*texts, self.choice((14 * DAY,) * 4 + (HOUR,)), kills)

    def limit_range(self, scope, sizes):
        """Around these sizes, and as the API server would store it."""

        def known(side, resource):
            return [each[side][resource] for each in sizes if each[side][resource]]

        def least(r):
            return self.scaled(r, min(known("requests", r) or [self.typical(r) / 4]), 0.3, 1.02)

        def most(r):
            return self.scaled(r, max(known("limits", r) or [self.typical(r) * 4]), 0.98, 2)

        minimum, maximum = self.some(0.4, least), self.some(0.4, most)
        maximum = Amounts.of(lambda r: maximum[r] and max(maximum[r], minimum[r] or 0))

        def ratio(r):
            widest = max(
                ((each.limits[r] or 0) / (each.requests[r] or 1) for each in sizes), default=1
            )
            ratio = self.choice([each for each in _RATIOS if each >= widest * 0.95] or [10])
            too_wide = minimum[r] and maximum[r] and ratio > maximum[r] / minimum[r] * 0.99
            return None if too_wide else ratio

        def between(r, top):
            return max(minimum[r] or 0, min(self.typical(r), top[r] or 2**50))

        defaults = Resources()
        if scope == "Container":
            limits = self.some(0.4, lambda r: between(r, maximum)).otherwise(maximum)
            requests = self.some(0.4, lambda r: between(r, limits))
            defaults = Resources(requests.otherwise(limits).otherwise(minimum), limits)
        return LimitRange(
            name=scope.lower(),
            scope=scope,
            minimum=minimum,
            maximum=maximum,
            max_ratio=self.some(0.3, ratio),
            defaults=defaults,
        )

    def quota(self, workload, pod):
        def hard(side, r):
            each = pod_total(pod, side, r) or self.typical(r)
            return self.scaled(r, each * workload.replicas, 0.95, 3)

        scopes = (Requirement(self.choice(_SCOPES), "Exists"),) * self.chance(0.4)
        requests = self.some(0.7, lambda r: hard("requests", r))
        limits = self.some(0.3, lambda r: hard("limits", r))
        return Quota("budget", Resources(requests, limits), scopes=scopes)

    def options(self):
        choices = {
            "limits": ("keep", "fit", "fit"),
            "resource": RESOURCES,
            "allow_qos_change": (True,),
            "oom_protection": (False,),
            "max_cpu": ("1500m",),
            "max_memory": ("1Gi",),
            "specification": ("default",),
        }
        shares = {"limits": 0.3, "resource": 0.2}
        return {
            name: self.choice(values)
            for name, values in choices.items()
            if self.chance(shares.get(name, 0.07))
        }

    def workload(self):
        style = self.choice(("mixed",) * 5 + ("guaranteed",) * 2 + ("none",))
        roles = self.choices(("init", "sidecar"), k=self.choice((0, 0, 1, 2, 3)))
        roles += ["main"] * self.randint(1, 2)
        containers = [Container(f"c{n}", self.resources(style), r) for n, r in enumerate(roles)]
        kind = self.choice(("Deployment", "StatefulSet"))
        workload = builders.workload(
            *containers,
            kind=kind,
            surges=kind == "Deployment",
            replicas=self.randint(1, 3),
            autoscalers=hpa(self.choice(RESOURCES), owner="Kafka/web" * self.chance(0.4))
            * self.chance(0.2),
        )
        if self.chance(0.1):
            pod = workload.pods[0].spec
            own = self.some(
                0.8, lambda r: self.scaled(r, pod_total(pod, "limits", r) or self.typical(r), 1, 3)
            )
            own = Resources(*self.choice(((own, own), (own, Amounts()), (Amounts(), own))))
            workload = structs.replace(workload, spec=structs.replace(workload.spec, resources=own))
        return workload

    def situation(self):
        workload, ranges = self.workload(), ()
        if self.chance(0.5):
            sizes = [each.resources for each in workload.pods[0].spec.containers]
            ranges += (self.limit_range("Container", sizes),)
        pod = as_admitted(workload.spec, ranges)
        totals = Resources(*(Amounts(*(pod_total(pod, s, r) for r in RESOURCES)) for s in SIDES))
        if self.chance(0.3):
            ranges += (self.limit_range("Pod", [totals]),)
        room = Amounts.of(lambda r: self.scaled(r, totals.requests[r] or self.typical(r), 1, 4))
        return Situation(
            _running(workload, workload.spec, ranges),
            tuple(map(self.seen, workload.spec.containers)),
            ranges,
            (self.quota(workload, pod),) * self.chance(0.4),
            (Node("node", room),) * self.chance(0.3),
            self.options(),
        )


def in_use(quota, pods):
    """What these pods count for in the quota."""
    covered = [pod for pod in pods if quota_covers(quota, pod)]
    return Resources(
        *(
            Amounts(*(sum(pod_total(pod, side, r) or 0 for pod in covered) for r in RESOURCES))
            for side in SIDES
        )
    )
