"""One workload under the pure loop, with a clock, a webhook and a kubelet that are played here.

Sizes are written as "CPU MEMORY [CPU-LIMIT MEMORY-LIMIT]", with - for none.
"""

import itertools

import msgspec
from msgspec.structs import replace

from tests.features.recommend.logic.manifests import requirements
from tests.support import builders
from tests.support.builders import NOW, Seen, resources, spelled
from trimtab.base.resources import SIDES
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.cluster.guard.model import Rules
from trimtab.cluster.guard.plan import Ref
from trimtab.features.apply.logic.desired import moves, resized
from trimtab.features.apply.model.status import (
    ApiObject,
    LiveWorkload,
    Progress,
    ResizablePod,
)
from trimtab.k8s.crds.automation import AutomationSpec, AutomationStatus, Sized, SizedContainer
from trimtab.k8s.workloads import ContainerState, OomKill, SharedMetadata
from trimtab.operator.automation.logic.decisions import decide, is_worth_writing
from trimtab.operator.automation.logic.forecast import Outlook
from trimtab.operator.automation.logic.inputs import Case
from trimtab.operator.automation.logic.settings import read_terms

WEB = Ref("apps/v1", "StatefulSet", "statefulsets", "shop", "web", "1")


def outlook_of(seen, workload, now, *, hourly=None, startup=None):
    found = (Seen(seen) if isinstance(seen, str) else seen).findings(
        workload, workload.spec.containers[0]
    )
    usage = replace(found.evidence.usage, cpu_startup=startup)
    extents = {
        resource: type(each)(each.observed, Span(now - each.span.length, now), each.slots)
        for resource, each in found.evidence.extents.items()
    }
    evidence = type(found.evidence)(**vars(found.evidence) | {"usage": usage, "extents": extents})
    window = Span(now - 14 * DAY, now + 1)
    return Outlook(window, evidence, found.subject.oom_kills, found.estimate.amounts, hourly)


class World:
    def __init__(self, template="1 1Gi", *, replicas=1, mode="InPlace", options=None, **terms):
        self.now, self.status, self.outlooks, self.writes = NOW, None, {}, 0
        self.template = builders.workload(template, replicas=replicas)
        self.terms = read_terms(mode, AutomationSpec(**terms))
        self.settings = builders.settings(**options or {})
        self.around, self.case_fields, self.progress, self.full = {}, {}, Progress(), False
        self._names, self.pods, self.pod_fields = itertools.count(), [], {}
        for _ in range(replicas):
            self.spawn(created=NOW - DAY)

    def spawn(self, **fields):
        """As the webhook would admit it."""
        spec, name, sized = self.template.spec, f"web-{next(self._names)}", None
        if self.status:
            held = self.held
            size = held.new_pod
            size = size.replace("cpu", held.startup_cpu or size.requests.cpu, size.limits.cpu)
            spec = resized(spec, {"app": size})
            sized = Sized(1, {"app": SizedContainer({}, held.startup_cpu)})
        container = ContainerState(written={}, actual=spec.containers[0].resources)
        fields = {"node": "node-1", "created": self.now, "sized": sized} | fields
        fields |= {"uid": name, "metadata": SharedMetadata("shop")}
        self.pods.append(ResizablePod(name, spec, containers={"app": container}, **fields))

    def change(self, index=-1, container=None, **fields):
        pod = self.pods[index]
        containers = {"app": replace(pod.containers["app"], **container or {})}
        self.pods[index] = replace(pod, containers=containers, **fields)

    def kill(self, index=0, lasted=None):
        """With `lasted`, it then waits to be restarted."""
        self.now += MINUTE
        if lasted is not None:
            self.change(index, {"running": False, "last_run": Span(self.now - lasted, self.now)})
        pod = self.pods[index]
        runs = pod.containers["app"].restarts
        kill = OomKill(pod.name, pod.uid, "app", runs, self.now)
        self.change(
            index, {"restarts": runs + 1, "failed": self.now}, oom_kills=(kill,), ready=False
        )

    def _as_read(self, pod):
        """A pod's status gives a kill no size, so it seems to be at that of the spec."""
        size = pod.sizes()["app"]
        at = {"limit": size.limits.memory, "request": size.requests.memory}
        containers = {"app": replace(pod.containers["app"], written=requirements(size))}
        kills = tuple(replace(each, **at) for each in pod.oom_kills)
        return replace(pod, oom_kills=kills, containers=containers)

    def standing(self):
        pods, spec = tuple(map(self._as_read, self.pods)), self.template.spec
        holder, template = ApiObject(WEB, {}), {"spec": self.pod_fields}
        return LiveWorkload(
            workload=WEB,
            holder=holder,
            template=template,
            spec=spec,
            progress=self.progress,
            pods=pods,
        )

    def case(self):
        pods = [replace(pod, running=("app",)) for pod in self.standing().pods]
        workload = replace(self.template, pods=tuple(pods))
        around = builders.surroundings(workload, **self.around)
        return Case(
            workload=workload,
            namespace=around.namespace,
            nodes=around.nodes,
            settings=self.settings,
            terms=self.terms,
            outlooks=self.outlooks,
            **{"rules": Rules(), "has_room": lambda spec: True} | self.case_fields,
        )

    def see(self, seen, after=15 * MINUTE, **more):
        """A sizing pass, and the turn that follows it."""
        self.now += after
        self.outlooks = {"app": outlook_of(seen, self.template, self.now, **more)}
        return self.turn(0)

    def turn(self, after=MINUTE, **more):
        """Gives each step's haste, or `evict`. Each turn starts from what is stored."""
        self.now += after
        status, self.steps, self.again = decide(
            self.case(), self.status, self.standing(), self.now, **more
        )
        if is_worth_writing(self.status, status):
            self.writes += 1
            self.status = msgspec.json.decode(msgspec.json.encode(status), type=AutomationStatus)
        for _, step in self.steps:
            self.make(step)
        return ["evict" if step.action == "evict" else haste for haste, step in self.steps]

    def make(self, step):
        index = [pod.ref for pod in self.pods].index(step.target)
        if step.action == "evict":
            del self.pods[index]
            self.status = replace(self.status, evicted=self.now)
            return
        pod = self.pods[index]
        size, actual = pod.sizes()["app"], pod.containers["app"].actual
        for move in moves(step):
            pair = {side: size[side][move.resource] for side in SIDES} | {move.side: move.new}
            size = size.replace(move.resource, *pair.values())
        grows = any((size.requests[r] or 0) > (actual.requests[r] or 0) for r in ("cpu", "memory"))
        deferred = self.full and grows
        self.change(
            index,
            {"actual": actual if deferred else size},
            spec=resized(pod.spec, {"app": size}),
            resize="deferred" * deferred,
            resized_by_us=self.now,
        )

    def retemplate(self, size):
        spec = resized(self.template.spec, {"app": resources(size)})
        self.template = replace(self.template, spec=spec)

    @property
    def held(self):
        return self.status.containers[0]

    @property
    def sizes(self):
        return [spelled(pod.sizes()["app"]) for pod in self.pods]

    @property
    def new_pod(self):
        return spelled(self.held.new_pod)

    @property
    def codes(self):
        return {note.code for note in self.status.notes}
