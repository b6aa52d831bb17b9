"""Small builders of workloads, namespaces and usage, for tests that need no server.

Amounts are written as text: "CPU MEMORY [CPU-LIMIT MEMORY-LIMIT]", with - for none.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from trimtab.base.quantity import Quantity
from trimtab.base.resources import RESOURCES, Amounts, Resources, as_quantity, parse_amount
from trimtab.base.series import Rates, Readings
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.features.recommend.logic.bounds.caps import NodeSizes, QuotaLedger
from trimtab.features.recommend.logic.workloads import PlanningContext, plan_workload
from trimtab.features.recommend.model.report import Cluster
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.recommend import from_recording
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.pods import as_admitted
from trimtab.k8s.snapshot import LimitRange, Namespace, Node, Quota, Snapshot
from trimtab.k8s.workloads import Container, OomKill, Pod, PodSpec, Target, Workload
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.evidence import Evidence, Extent, Findings
from trimtab.sizing.model import Usage
from trimtab.usage.samples import ContainerKey, PodUsage, Recording

NOW = 1_700_000_040_000
WINDOW = Span(NOW - 14 * DAY, NOW + 1)


def amounts(text):
    words = zip(RESOURCES, text.split(), strict=True)
    return Amounts(*(None if word == "-" else parse_amount(r, word) for r, word in words))


def resources(text):
    words = [*text.split(), "-", "-"]
    return Resources(amounts(" ".join(words[:2])), amounts(" ".join(words[2:4])))


def spelled(sizes):
    """The reverse of `resources`."""
    sides = [sizes.requests] + [sizes.limits] * (sizes.limits != Amounts())
    return " ".join(
        "-" if side[r] is None else as_quantity(r, side[r]) for side in sides for r in RESOURCES
    )


def codes(row):
    return {note.code for note in row.notes}


def message(row, code):
    return " ".join(note.message for note in row.notes if note.code == code)


def container(text="- -", name="app", **fields):
    return Container(name, resources(text), **fields)


def workload(*containers, pod=None, kills=(), **fields):
    """The StatefulSet shop/web, with a running pod per replica. `pod` is more of its spec."""
    containers = tuple(container(each) if isinstance(each, str) else each for each in containers)
    spec = PodSpec(containers, **pod or {})
    fields = {"namespace": "shop", "kind": "StatefulSet", "name": "web", "replicas": 1} | fields
    version = "batch/v1" if fields["kind"] == "CronJob" else "apps/v1"
    pods = tuple(
        Pod(f"{fields['name']}-{n}", as_admitted(spec, ()), oom_kills=() if n else tuple(kills))
        for n in range(fields["replicas"])
    )
    target = Target(version, fields["kind"], fields["name"])
    return Workload(spec=spec, api_version=version, **{"pods": pods, "target": target} | fields)


def hpa(resource="cpu", target=70, container=None, *more, **fields):
    """A workload's `autoscalers`. The target is a percentage, or a quantity as text."""
    kind = "ContainerResource" if container else "Resource"
    metric = Metric(resource, "Utilization", target, kind, container)
    if isinstance(target, str):
        metric = Metric(
            resource, "AverageValue", Quantity.parse(target).milli_value, kind, container
        )
    return (Autoscaler("web", (metric, *more), **fields),)


def kill(limit=None, request=None, *, ago=DAY, run=0, container="app"):
    sizes = (text and parse_amount("memory", text) for text in (limit, request))
    return OomKill("web-0", "", container, run, NOW - ago, *sizes)


def limit_range(scope="Container", *, least="- -", most="- -", ratio="- -", defaults="- -"):
    return LimitRange(
        name="bounds",
        scope=scope,
        minimum=amounts(least),
        maximum=amounts(most),
        max_ratio=Amounts(*(None if word == "-" else float(word) for word in ratio.split())),
        defaults=resources(defaults),
    )


def quota(hard, used="- -", scopes=()):
    return Quota("budget", resources(hard), resources(used), tuple(scopes))


def node(allocatable, name="node", **fields):
    return Node(name, amounts(allocatable), **fields)


def settings(**options):
    """From the options of `trimtab.recommend`."""
    return read_request(RecommendOptions(options)).settings


@dataclass(frozen=True)
class Seen:
    """What history says of a container, with the estimate given, so that no strategy plays a part.

    Unless `used` gives CPU's 95th percentile and the memory peak, they are 80% of the estimate.
    """

    estimate: str = "- -"
    used: str | None = None
    history: int = 14 * DAY
    kills: tuple[OomKill, ...] = ()

    def findings(self, workload, container):
        estimate = amounts(self.estimate)
        used = Amounts.of(lambda r: estimate[r] and estimate[r] * 0.8)
        if self.used:
            used = amounts(self.used)
        extent = Extent(self.history, Span(NOW - self.history, NOW), self.history // (5 * MINUTE))
        evidence = Evidence(
            usage=Usage(*[used.cpu] * 4, 100, used.memory, len(self.kills)),
            extents={r: extent for r in RESOURCES if used[r] is not None},
            revision_peak=used.memory,
            coverage=self.history / WINDOW.length,
            duplicated=False,
        )
        subject = Subject(workload, container, WINDOW, tuple(self.kills))
        return Findings(subject, evidence, Estimate(estimate))


def surroundings(*workloads, ranges=(), quotas=(), nodes=(), **fields):
    namespace = Namespace("shop", workloads, tuple(ranges), tuple(quotas), **fields)
    nodes = NodeSizes(Snapshot((namespace,), tuple(nodes)))
    return PlanningContext(namespace, nodes, QuotaLedger(namespace))


def plan(workload, *seen, around=None, ranges=(), quotas=(), nodes=(), **options):
    """The workload's Planned, given a Seen, or only its estimate, for each container."""
    findings = [
        (Seen(each) if isinstance(each, str) else each).findings(workload, container)
        for each, container in zip(seen, workload.spec.containers, strict=True)
    ]
    around = around or surroundings(workload, ranges=ranges, quotas=quotas, nodes=nodes)
    return plan_workload(workload, findings, around, settings(**options))


def plan_one(now, seen, **more):
    """The row of a workload with one container."""
    (row,) = plan(now if isinstance(now, Workload) else workload(now), seen, **more).rows
    return row


def steady(text, length=2 * DAY, *, end=NOW, pod="web-0"):
    """One pod's samples, a minute apart."""
    times = np.arange(end - length + MINUTE, end + 1, MINUTE)
    used, usage = amounts(text), PodUsage(pod)
    if used.cpu is not None:
        lengths = np.full(len(times), MINUTE)
        usage = usage._replace(cpu=Rates(times, np.full(len(times), used.cpu), lengths))
    if used.memory is not None:
        usage = usage._replace(memory=Readings(times, np.full(len(times), float(used.memory))))
    return usage


def report_of(workloads, usage, /, **options):
    """The whole pipeline. `usage` holds a list of PodUsage for each "workload/container"."""
    namespaces, keyed = {}, {}
    for each in workloads:
        namespace = namespaces.get(each.namespace, Namespace(each.namespace, ()))
        namespaces[each.namespace] = structs.replace(
            namespace, workloads=(*namespace.workloads, each)
        )
        for part in each.spec.containers:
            if pods := usage.get(f"{each.name}/{part.name}"):
                keyed.setdefault(each.namespace, {})[ContainerKey(each.key, part.name)] = pods
    recording = Recording(Snapshot(tuple(namespaces.values())), keyed, WINDOW)
    cluster = Cluster(source="prometheus", name="test")
    return from_recording(recording, cluster, read_request(RecommendOptions(options)))
