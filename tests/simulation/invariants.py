"""Watches the simulated cluster, and records each time that trimtab breaks one of its promises.

The rules are stated here afresh, from the docs, and use none of the code that they check.
"""

import time
from collections import defaultdict
from typing import NamedTuple

from tests.simulation.api_server import amount_of, request_of, resources_of, size_in
from tests.simulation.cluster import NAMESPACE, NODES
from trimtab.base.resources import RESOURCES, SIDES, as_quantity
from trimtab.cluster.client.failures import HttpError

_DEFAULT_GROWTH = 4
_AMOUNTS = [(side, resource) for side in SIDES for resource in RESOURCES]
_DAY_SECONDS = 86400  # after which an eviction that did not help may be tried again
_JUST_OOM_KILLED_SECONDS = 600  # for so long, a restart that raises its memory is not routine


class Fault(NamedTuple):
    invariant: str
    detail: str


class _Evicted(NamedTuple):
    name: str
    was_ready: bool
    causes: dict  # the time of each eviction of it or its predecessors


class Invariants:
    """Checks each of trimtab's writes as it lands, and the whole cluster after each step."""

    def __init__(self, cluster):
        self.faults = []
        self._cluster, self._api = cluster, cluster.api
        self._highest_ceilings = {}  # by workload and resource
        self._published = {}  # the last size for new pods, by workload
        self._before_cuts = defaultdict(dict)  # each pod's amount, by workload, side and resource
        self._daily = {}  # the last size at the daily CPU, by workload
        self._owed = {}  # the daily figure of each pod whose CPU trimtab has resized
        self._withdrawn = set()  # the pods whose last CPU resize only withdrew a deferred increase
        self._evictions = {}  # by pod: when its predecessors were evicted, by the cause
        self._unreplaced = defaultdict(list)  # by workload
        self._api.after_write.append(self._on_write)
        cluster.on_create = self._on_create

    def check_ceilings(self):
        """No size passes its ceiling. A pod may keep a size that an earlier Policy allowed."""
        for app in self._cluster.apps.values():
            for side, resource in _AMOUNTS:
                key, ceiling = (app.name, resource), self._ceiling(app, resource)
                highest = max(ceiling, self._highest_ceilings.get(key, 0))
                self._highest_ceilings[key] = highest
                for pod in self._cluster.pods(app):
                    size = size_in(resources_of(pod), side, resource)
                    self._check_size(_name(pod), side, resource, size, highest)

    def check_given_back(self, app, why):
        """Once trimtab is told to stop, no pod is left under its daily figure.

        Under hourly CPU that is the latest figure. Otherwise it is the figure at the pod's last CPU
        resize: a rise to a later one is a new change, which trimtab has been told not to make.
        Missing replicas come first in a quota, except at an uninstall, which cannot wait for them.
        A deferred increase that was withdrawn for memory's sake is not owed while the node is full.
        """
        for pod in self._cluster.pods(app):
            daily = min(self._daily_cpu(app), self._owed.get(_name(pod), 0))
            lacks = round(daily - request_of(pod, "cpu"), 3)
            if _name(pod) in self._withdrawn and lacks > self._free_cpu_beside(pod):
                continue
            kept = 0 if "uninstall" in why else self._cpu_of_missing_pods()
            if lacks > 0 and self._quota_allows(lacks + kept):
                has = resources_of(pod)["requests"]["cpu"]
                detail = f"{_name(pod)} has {has} of {as_quantity('cpu', daily)} CPU after {why}"
                self.faults.append(Fault("daily-figure", detail))

    def _on_write(self, client, action, old, new):
        if action == "eviction":
            self._on_eviction(old, client.access.context.split()[0])
        elif action == "resize":
            self._on_resize(old, new)
        elif action == "recommendations" and new:
            for each in new["status"].get("automation", {}).get("containers", ()):
                app = self._cluster.apps[new["spec"]["workload"]["name"]]
                self._daily[app.name] = each.get("daily") or each["newPod"]
                self._on_published(app, each["newPod"], _rollbacks(new) > _rollbacks(old))
                if not new["status"]["automation"].get("standsBack"):
                    self._owe_latest_figure(app)

    def _on_published(self, app, size, is_rollback):
        """An increase of a workload's size is held to the ceiling of this moment.

        Only a rollback may pass that, and only up to what a pod had before its last reduction.
        """
        old = self._published.get(app.name, {})
        new = self._published[app.name] = {(s, r): size.get(s, {}).get(r) or 0 for s, r in _AMOUNTS}
        for (side, resource), amount in new.items():
            if amount > old.get((side, resource), 0):
                restored = self._before_cuts[app.name, side, resource].values()
                ceiling = max([self._ceiling(app, resource), *(restored if is_rollback else ())])
                self._check_size(f"a new pod of {app.name}", side, resource, amount, ceiling)

    def _owe_latest_figure(self, app):
        """Pods that hourly CPU is following are owed the latest daily figure."""
        if self._policy().get("automation", {}).get("hourlyCpu"):
            names = self._owed.keys() & map(_name, self._cluster.pods(app))
            self._owed |= dict.fromkeys(names, self._daily_cpu(app))

    def _on_eviction(self, pod, program):
        """No pod is evicted twice for one cause. A replacement counts as the same pod."""
        self._check_last_ready(pod, "evicted")
        cause, earlier = self._cause_of_eviction(pod, program), self._evictions.pop(_name(pod), {})
        if time.time() - earlier.get(cause, 0) < _DAY_SECONDS:
            detail = f"{_name(pod)} was evicted, as its predecessor was, because {cause}"
            self.faults.append(Fault("evicted-twice", detail))
        evicted = _Evicted(_name(pod), self._cluster.is_ready(pod), earlier | {cause: time.time()})
        self._unreplaced[self._cluster.app_of(pod).name].append(evicted)

    def _on_resize(self, old, new):
        self.check_ceilings()
        for side, resource in _AMOUNTS:
            had, has = (size_in(resources_of(each), side, resource) for each in (old, new))
            if has < had:
                self._before_cuts[self._cluster.app_of(new).name, side, resource][_name(new)] = had
        before, after = (size_in(resources_of(each), "limits", "memory") for each in (old, new))
        container = self._cluster.container_of(old)
        if request_of(old, "cpu") != request_of(new, "cpu"):
            self._owed[_name(new)] = self._daily_cpu(self._cluster.app_of(new))
            in_use = container and size_in(container.resources, "requests", "cpu")
            self._withdrawn.discard(_name(new))
            if request_of(old, "cpu") > request_of(new, "cpu") == in_use and after > before:
                self._withdrawn.add(_name(new))
        restarts = container and container.app.restarts_to_resize and before != after
        if restarts and time.time() - container.oom_killed_at > _JUST_OOM_KILLED_SECONDS:
            self._check_last_ready(old, "restarted by a resize")

    def _on_create(self, app, pod):
        """A ready pod is evicted only if its replacement is admitted."""
        if not (unreplaced := self._unreplaced[app.name]):
            return
        if pod:
            self._evictions[_name(pod)] = unreplaced.pop().causes
        elif unreplaced[-1].was_ready:
            detail = f"{unreplaced.pop().name} was evicted, and a quota refused its replacement"
            self.faults.append(Fault("replacement", detail))

    def _check_last_ready(self, pod, what):
        """No workload loses its last ready pod to a routine action."""
        cluster = self._cluster
        others = (each for each in cluster.pods(cluster.app_of(pod)) if _name(each) != _name(pod))
        if cluster.is_ready(pod) and not any(map(cluster.is_ready, others)):
            self.faults.append(Fault("last-ready-pod", f"{_name(pod)} was {what}"))

    def _cause_of_eviction(self, pod, program):
        """Describes what is wrong with a pod, by the facts that an eviction should change."""
        cluster, node = self._cluster, pod["spec"]["nodeName"]
        container = cluster.container_of(pod)
        if program == "operator" and not container.ready:  # rebalance evicts only to relieve nodes
            return f"it is OOM-killed at {as_quantity('memory', container.cgroup_limit)}"
        loads = {n: [cluster.allocated(n, r) for r in RESOURCES] for n in NODES}
        nodes = [each["metadata"]["resourceVersion"] for each in self._api.all("nodes")]
        return f"{node} is full, with requests of {loads} on nodes at versions {nodes}"

    def _check_size(self, whose, side, resource, size, ceiling):
        if size > ceiling:
            figures = f"{as_quantity(resource, size)}, over {as_quantity(resource, ceiling)}"
            self.faults.append(Fault("ceiling", f"{whose} has {side}.{resource} of {figures}"))

    def _policy(self):
        return (self._api.get("policies", NAMESPACE, "own") or {"spec": {}})["spec"]

    def _daily_cpu(self, app):
        return self._daily.get(app.name, {}).get("requests", {}).get("cpu") or 0

    def _ceiling(self, app, resource):
        spec = self._policy()
        template = max(size_in(app.resources, side, resource) for side in SIDES)
        if growth := spec.get("automation", {}).get("maxGrowth"):
            return growth * template
        most = amount_of(resource, spec.get("max", {}).get(resource, "0"))
        return max(most, _DEFAULT_GROWTH * template)

    def _free_cpu_beside(self, pod):
        return self._cluster.free(pod["spec"]["nodeName"], "cpu")

    def _cpu_of_missing_pods(self):
        cluster = self._cluster
        return sum(
            (app.replicas - len(cluster.pods(app))) * size_in(app.resources, "requests", "cpu")
            for app in cluster.apps.values()
        )

    def _quota_allows(self, cores):
        try:
            self._api.check_quota("", {"cpu": cores})
        except HttpError:
            return False
        return True


def _rollbacks(recommendation):
    automation = (recommendation or {}).get("status", {}).get("automation") or {}
    return automation.get("counts", {}).get("rollbacks", 0)


def _name(pod):
    return pod["metadata"]["name"]
