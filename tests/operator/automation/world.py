"""Runs automation's decisions for one workload, with a fake clock, webhook and kubelet.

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
from trimtab.cluster.guard.model import Ref, Rules
from trimtab.features.apply.logic.desired import resized, size_changes
from trimtab.features.apply.model.status import (
    ApiObject,
    LiveWorkload,
    ResizablePod,
    RolloutStatus,
)
from trimtab.k8s.crds.automation import AutomationSpec, AutomationStatus, Sized, SizedContainer
from trimtab.k8s.workloads import ContainerState, OomKill, SharedMetadata
from trimtab.operator.automation.logic.decisions import decide, must_write
from trimtab.operator.automation.logic.forecast import UsageForecast
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.automation.logic.settings import read_automation

WEB = Ref("apps/v1", "StatefulSet", "statefulsets", "shop", "web", "1")


def forecast_of(seen, workload, now, *, hourly=None, startup=None):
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
    return UsageForecast(window, evidence, found.subject.oom_kills, found.estimate.amounts, hourly)


class World:
    def __init__(self, template="1 1Gi", *, replicas=1, mode="InPlace", options=None, **automation):
        self.now, self.status, self.forecasts, self.writes = NOW, None, {}, 0
        self.template = builders.workload(template, replicas=replicas)
        self.automation = read_automation(mode, AutomationSpec(**automation))
        self.settings = builders.settings(**options or {})
        self.surroundings, self.input_fields, self.progress, self.full = (
            {},
            {},
            RolloutStatus(),
            False,
        )
        self._names, self.pods, self.pod_fields = itertools.count(), [], {}
        for _ in range(replicas):
            self.spawn(created=NOW - DAY)

    def spawn(self, **fields):
        """Adds a pod, sized as the webhook would size it."""
        spec, name, sized = self.template.spec, f"web-{next(self._names)}", None
        if self.status:
            state = self.state
            size = state.new_pod
            size = size.replace("cpu", state.startup_cpu or size.requests.cpu, size.limits.cpu)
            spec = resized(spec, {"app": size})
            sized = Sized(1, {"app": SizedContainer({}, state.startup_cpu)})
        container = ContainerState(written={}, actual=spec.containers[0].resources)
        fields = {"node": "node-1", "created": self.now, "sized": sized} | fields
        fields |= {"uid": name, "metadata": SharedMetadata("shop")}
        self.pods.append(ResizablePod(name, spec, containers={"app": container}, **fields))

    def change(self, index=-1, container=None, **fields):
        pod = self.pods[index]
        containers = {"app": replace(pod.containers["app"], **container or {})}
        self.pods[index] = replace(pod, containers=containers, **fields)

    def oom_kill(self, index=0, lasted=None):
        """OOM-kills a container. With `lasted`, the length of its run, it then stays down."""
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
        """Returns a pod as it is read, when an OOM kill seems to be at the spec's current size."""
        size = pod.sizes()["app"]
        at = {"limit": size.limits.memory, "request": size.requests.memory}
        containers = {"app": replace(pod.containers["app"], written=requirements(size))}
        kills = tuple(replace(each, **at) for each in pod.oom_kills)
        return replace(pod, oom_kills=kills, containers=containers)

    def live_workload(self):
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

    def inputs(self):
        pods = [replace(pod, running=("app",)) for pod in self.live_workload().pods]
        workload = replace(self.template, pods=tuple(pods))
        surroundings = builders.surroundings(workload, **self.surroundings)
        return Inputs(
            workload=workload,
            namespace=surroundings.namespace,
            nodes=surroundings.nodes,
            settings=self.settings,
            automation=self.automation,
            forecasts=self.forecasts,
            **{"rules": Rules(), "fits_a_node": lambda spec: True} | self.input_fields,
        )

    def sizing_pass(self, seen, after=15 * MINUTE, **more):
        """Makes a new forecast, and reconciles."""
        self.now += after
        self.forecasts = {"app": forecast_of(seen, self.template, self.now, **more)}
        return self.reconcile(0)

    def reconcile(self, after=MINUTE, **more):
        """Decides from the stored status, takes the steps, and returns each urgency, or `evict`."""
        self.now += after
        status, self.steps, self.requeue_at = decide(
            self.inputs(), self.status, self.live_workload(), self.now, **more
        )
        if must_write(self.status, status):
            self.writes += 1
            self.status = msgspec.json.decode(msgspec.json.encode(status), type=AutomationStatus)
        for _, step in self.steps:
            self.make(step)
        return ["evict" if step.action == "evict" else urgency for urgency, step in self.steps]

    def make(self, step):
        index = [pod.ref for pod in self.pods].index(step.target)
        if step.action == "evict":
            del self.pods[index]
            if self.status and step.node:
                self.status = replace(self.status, evicted=self.now)
            return
        pod = self.pods[index]
        size, actual = pod.sizes()["app"], pod.containers["app"].actual
        for move in size_changes(step):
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
            resized=pod.resized or any(move.resource == "memory" for move in size_changes(step)),
        )

    def set_template(self, size):
        spec = resized(self.template.spec, {"app": resources(size)})
        self.template = replace(self.template, spec=spec)

    @property
    def state(self):
        return self.status.containers[0]

    @property
    def sizes(self):
        return [spelled(pod.sizes()["app"]) for pod in self.pods]

    @property
    def new_pod(self):
        return spelled(self.state.new_pod)

    @property
    def codes(self):
        return {note.code for note in self.status.notes}
