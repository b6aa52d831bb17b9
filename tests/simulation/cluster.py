"""Simulates three nodes with their kubelets, the scheduler, and the Deployments' controllers."""

import itertools
import math
import time
from dataclasses import dataclass

from tests.simulation.api_server import (
    FakeApiServer,
    request_of,
    resources_of,
    size_in,
    timestamp,
)
from trimtab.base.resources import MI, RESOURCES, as_quantity
from trimtab.cluster.client.failures import HttpError

NAMESPACE = "shop"
NODES = ("node-1", "node-2", "node-3")
NODE_SIZE = {"cpu": 32, "memory": 65536 * MI}
_SECONDS_TO_READY = 10
_SECONDS_TO_FILL_MEMORY = 5
_LONGEST_BACKOFF_SECONDS = 300


@dataclass
class App:
    """Describes a Deployment with one container, and the load on each of its pods."""

    name: str
    replicas: int
    resources: dict
    restarts_to_resize: bool  # its resizePolicy for memory is RestartContainer
    cpu: float  # in the busiest hour of the day
    memory: float  # just after it starts
    is_night: bool = False
    spins: bool = False  # it uses all the CPU that it is given
    leak: float = 0  # in bytes a second
    leaks_since: float = 0
    memory_peak: float = 0

    def __str__(self):
        restarts = ", which restart to resize memory" * self.restarts_to_resize
        load = (
            f"{self.cpu:.2f} cores and {self.memory / MI:.0f}Mi" + "; it is night" * self.is_night
        )
        return (
            f"{self.name} has {self.replicas} pods of {self.resources}{restarts}, and needs {load}"
        )

    @property
    def template(self):
        container = {"name": "app", "image": "app", "resources": self.resources}
        if self.restarts_to_resize:
            policy = {"resourceName": "memory", "restartPolicy": "RestartContainer"}
            container["resizePolicy"] = [policy]
        return {"metadata": {"labels": {"app": self.name}}, "spec": {"containers": [container]}}


class Container:
    """Runs one pod's container as the kubelet of Kubernetes 1.34 does."""

    def __init__(self, app, resources, started):
        self.app, self.resources, self.started = app, resources, started
        self.restarts, self.last_end, self.oom_killed_at = 0, None, -math.inf
        self.starts_at = None  # while it waits to be restarted
        self.cgroup_limit = size_in(resources, "limits", "memory")
        self._backoff = 0

    @property
    def ready(self):
        return not self.starts_at and time.time() >= self.started + _SECONDS_TO_READY

    def run(self):
        now, app = time.time(), self.app
        if self.starts_at and now >= self.starts_at:
            self.started, self.starts_at = now - _SECONDS_TO_FILL_MEMORY, None
            self.restarts += 1
        if self.starts_at or now < self.started + _SECONDS_TO_FILL_MEMORY:
            return
        used = app.memory + app.leak * (now - max(self.started, app.leaks_since))
        limit = self.cgroup_limit or NODE_SIZE["memory"]
        app.memory_peak = max(app.memory_peak, min(used, limit))
        if used > limit:
            self.end("OOMKilled")

    def resize(self, resources):
        old, new = (size_in(each, "limits", "memory") for each in (self.resources, resources))
        self.resources = resources
        if not self.starts_at:  # the pod's own cgroup is not raised while the container is down
            self.cgroup_limit = new
            if old != new and self.app.restarts_to_resize:
                self.end("Completed")

    def end(self, reason):
        if self.starts_at:
            return
        now = time.time()
        self.last_end = {
            "reason": reason,
            "exitCode": {"Completed": 0, "Error": 1}.get(reason, 137),
        }
        self.last_end |= {"startedAt": timestamp(self.started), "finishedAt": timestamp(now)}
        self.oom_killed_at = now if reason == "OOMKilled" else self.oom_killed_at
        was_brief = now - self.started < 2 * _LONGEST_BACKOFF_SECONDS
        self._backoff = min(max(10, 2 * self._backoff * was_brief), _LONGEST_BACKOFF_SECONDS)
        self.starts_at = now + self._backoff

    def status(self):
        status = {"name": "app", "ready": self.ready, "restartCount": self.restarts}
        status |= {"resources": self.resources, "allocatedResources": self.resources["requests"]}
        status["state"] = {"running": {"startedAt": timestamp(self.started)}}
        if self.starts_at:
            status["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
        return status | ({"lastState": {"terminated": self.last_end}} if self.last_end else {})


class SimulatedCluster:
    """Keeps the objects in a FakeApiServer as a cluster's own controllers would."""

    def __init__(self, apps, rng):
        self.api, self.apps = FakeApiServer(), {app.name: app for app in apps}
        self.containers = {}  # by the pod's name
        self.on_create = lambda app, pod: None  # the pod is None if it was refused
        self._allocatable, self._numbers = {}, itertools.count(1)
        for name in (NAMESPACE, "kube-system", "trimtab"):
            self.api.put("namespaces", {"metadata": {"name": name}})
        for name in NODES:
            self.set_allocatable(name, NODE_SIZE)
        for app in apps:
            self._deploy(app)
            for _ in range(app.replicas):
                self._start(self._new_pod(app), rng.choice(NODES), time.time() - 86400)

    def pods(self, app):
        return [pod for pod in self.api.all("pods") if self.app_of(pod) is app]

    def app_of(self, pod):
        return self.apps[pod["metadata"]["labels"]["app"]]

    def container_of(self, pod):
        return self.containers.get(pod["metadata"]["name"])

    def is_ready(self, pod):
        return bool((container := self.container_of(pod)) and container.ready)

    def end_container(self, name, reason):
        self.containers[name].end(reason)
        self._sync(self.api.get("pods", NAMESPACE, name))

    def allocated(self, node, resource):
        pods = (pod for pod in self.api.all("pods") if pod["spec"].get("nodeName") == node)
        return sum(size_in(self.container_of(p).resources, "requests", resource) for p in pods)

    def set_allocatable(self, node, amounts):
        self._allocatable[node] = amounts
        allocatable = {r: as_quantity(r, amounts[r]) for r in RESOURCES} | {"pods": "110"}
        status = {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}
        status["nodeInfo"] = {"kubeletVersion": "v1.34.3"}
        self.api.put("nodes", {"metadata": {"name": node}, "spec": {}, "status": status})

    async def tick(self):
        """Replaces missing pods, schedules pending ones, and runs every container."""
        for app in self.apps.values():
            await self.replace_pods(app)
            for pod in self.pods(app):
                if self.container_of(pod):
                    self._sync(pod)
                else:
                    self._schedule(pod)
            self._report(app)

    async def replace_pods(self, app):
        while len(self.pods(app)) < app.replicas:
            try:
                pod = self.api.put("pods", await self.api.admit(self._new_pod(app)))
            except HttpError:
                return self.on_create(app, None)
            self.on_create(app, pod)

    def _deploy(self, app):
        labels, owners = {"app": app.name}, []
        spec = {"replicas": app.replicas, "selector": {"matchLabels": labels}}
        for plural, name in (("deployments", app.name), ("replicasets", f"{app.name}-5d4f8")):
            metadata = {"namespace": NAMESPACE, "name": name, "ownerReferences": owners}
            item = {"metadata": metadata, "spec": spec | {"template": app.template}, "status": {}}
            owners = [_reference_to(self.api.put(plural, item))]

    def _new_pod(self, app):
        owner = self.api.get("replicasets", NAMESPACE, f"{app.name}-5d4f8")
        metadata = {"namespace": NAMESPACE, "name": f"{app.name}-5d4f8-{next(self._numbers):05}"}
        metadata["labels"] = {"app": app.name, "pod-template-hash": "5d4f8"}
        metadata["ownerReferences"] = [_reference_to(owner)]
        return {"metadata": metadata, "spec": app.template["spec"], "status": {"phase": "Pending"}}

    def _report(self, app):
        pods = self.pods(app)
        ready = sum(map(self.is_ready, pods))
        status = {"observedGeneration": 1, "replicas": len(pods), "updatedReplicas": len(pods)}
        status |= {"readyReplicas": ready, "availableReplicas": ready}
        for plural, name in (("deployments", app.name), ("replicasets", f"{app.name}-5d4f8")):
            self.api.put(plural, self.api.get(plural, NAMESPACE, name) | {"status": status})

    def free(self, node, resource):
        return round(self._allocatable[node][resource] - self.allocated(node, resource), 3)

    def _schedule(self, pod):
        def free_share(node):
            left = {r: self.free(node, r) - request_of(pod, r) for r in RESOURCES}
            shares = [left[r] / self._allocatable[node][r] for r in RESOURCES]
            return sum(shares) if min(shares) >= 0 else -1

        if free_share(node := max(NODES, key=free_share)) >= 0:
            return self._start(pod, node, time.time())
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        self.api.put("pods", pod | {"status": {"phase": "Pending", "conditions": [condition]}})

    def _start(self, pod, node, started):
        metadata = {"creationTimestamp": timestamp(started)} | pod["metadata"]
        self.containers[metadata["name"]] = Container(self.app_of(pod), resources_of(pod), started)
        self._sync(pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}})

    def _sync(self, pod):
        """Runs a pod's container, resizes it if its node has room, and reports its status."""
        container, conditions = self.container_of(pod), []
        container.run()
        if (wanted := resources_of(pod)) != container.resources:
            has = {r: size_in(container.resources, "requests", r) for r in RESOURCES}
            node = pod["spec"]["nodeName"]
            if all(request_of(pod, r) - has[r] <= max(0, self.free(node, r)) for r in RESOURCES):
                container.resize(wanted)
            else:
                conditions = [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]
        ready = {"type": "Ready", "status": str(container.ready), "lastTransitionTime": timestamp()}
        for each in pod["status"].get("conditions", ()):
            ready = each if (each["type"], each["status"]) == ("Ready", ready["status"]) else ready
        status = {"phase": "Running", "conditions": [ready, *conditions]}
        self.api.put("pods", pod | {"status": status | {"containerStatuses": [container.status()]}})


def _reference_to(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return reference | {key: owner["metadata"][key] for key in ("name", "uid")}
