"""Draws random workloads, and the random events that happen to them and to trimtab."""

import time

from tests.features.recommend.logic.manifests import requirements
from tests.simulation.api_server import amount_of
from tests.simulation.cluster import NAMESPACE, NODE_SIZE, NODES, App
from tests.support.builders import resources
from trimtab.base.resources import MI, RESOURCES, as_quantity
from trimtab.cluster.guard import pause

_TEMPLATES = ("1 512Mi", "2 1Gi - 1Gi", "500m 256Mi 1 512Mi", "500m 512Mi 500m 512Mi")
_OPT_OUT = {"trimtab.dev/opt-out": "true"}
_KINDS_IN_A_SEQUENCE = 8
_CHANCE_TO_RESUME = 0.5
_WEIGHTS = {}  # how often each event is drawn, by the name of its method


def _event(weight):
    def register(method):
        _WEIGHTS[method.__name__] = weight
        return method

    return register


def random_apps(rng):
    for name in ("web", "db")[: rng.choice((1, 1, 2))]:
        template = resources(rng.choice(_TEMPLATES))
        yield App(
            name,
            replicas=rng.choice((1, 2, 2, 3)),
            resources=requirements(template),
            restarts_to_resize=rng.random() < 0.2,
            cpu=template.requests.cpu * rng.uniform(0.3, 1.5),
            memory=template.requests.memory * rng.uniform(0.3, 0.9),
            is_night=rng.random() < 0.6,
        )


class RandomEvents:
    """Makes things happen. Each event's method returns a line that says what it did."""

    def __init__(self, rng, cluster, processes, kinds=()):
        self._rng, self._cluster, self._processes = rng, cluster, processes
        self._api = cluster.api
        self._stops = {}  # why trimtab must leave a workload alone, by the workload and the means
        # Each sequence has only some kinds of event, so that those meet each other more often.
        self._kinds = kinds or rng.sample(list(_WEIGHTS), _KINDS_IN_A_SEQUENCE)

    async def next(self):
        if self._stops and self._rng.random() < _CHANCE_TO_RESUME:
            return await self._resume()
        [kind] = self._rng.choices(self._kinds, [_WEIGHTS[each] for each in self._kinds])
        return await getattr(self, kind)(self._rng.choice(list(self._cluster.apps.values())))

    def why_stopped(self, app):
        """Returns how trimtab has been told to stop for a workload, or "" if it has not."""
        return " and ".join(why for (name, _), why in self._stops.items() if name in ("", app.name))

    # Load

    @_event(3)
    async def change_load(self, app):
        app.cpu, app.spins = self._rng.uniform(0.1, 3), False
        return f"{app.name} needs {app.cpu:.2f} cores in its busiest hour"

    @_event(2)
    async def turn_day_or_night(self, app):
        app.is_night = not app.is_night
        return f"it is {'night' if app.is_night else 'day'} for {app.name}"

    @_event(2)
    async def spin(self, app):
        app.spins = True
        return f"{app.name} spins on all the CPU that it has"

    @_event(2)
    async def leak(self, app):
        hourly = self._rng.choice((0, 256, 1024, 4096))
        app.leak, app.leaks_since = hourly * MI / 3600, time.time()
        return f"{app.name} leaks {hourly}Mi an hour"

    @_event(2)
    async def change_memory(self, app):
        template = amount_of("memory", app.resources["requests"]["memory"])
        app.memory = template * self._rng.choice((0.5, 1.1, 2.2, 6))
        return f"{app.name} needs {app.memory / MI:.0f}Mi as soon as it starts"

    # The cluster

    @_event(3)
    async def kill_pod(self, app):
        if not (name := self._running_pod(app)):
            return f"{app.name} has no pod to kill"
        if (how := self._rng.choice(("OOMKilled", "Error", "deleted"))) == "deleted":
            self._api.remove("pods", NAMESPACE, name)
        else:
            self._cluster.end_container(name, how)
        return f"{name} ends as {how}"

    @_event(3)
    async def change_quota(self, app):
        # A pod that was evicted this instant is replaced under the quota that trimtab checked.
        for each in self._cluster.apps.values():
            await self._cluster.replace_pods(each)
        if not (share := self._rng.choice((None, 0.5, 0.8, 1, 1.3, 3))):
            self._api.remove("resourcequotas", NAMESPACE, "budget")
            return "there is no quota"
        hard = {f"requests.{r}": as_quantity(r, share * self._api.requested(r)) for r in RESOURCES}
        metadata = {"namespace": NAMESPACE, "name": "budget"}
        self._api.put("resourcequotas", {"metadata": metadata, "spec": {"hard": hard}})
        self._api.count_quotas()
        return f"the quota is {share:.0%} of what is used: {hard}"

    @_event(4)
    async def fill_node(self, app):
        # The first node stays large, so that the size of nodes caps nothing.
        hosts = {pod["spec"].get("nodeName") for pod in self._cluster.pods(app)}
        node = self._rng.choice([each for each in NODES[1:] if each in hosts] or NODES[1:])
        used = {r: self._cluster.allocated(node, r) for r in RESOURCES}
        is_full = all(used.values()) and self._rng.random() < 0.9
        self._cluster.set_allocatable(node, used if is_full else NODE_SIZE)
        return f"{node} has {'no' if is_full else 'plenty of'} room"

    # What people tell trimtab

    @_event(3)
    async def edit_policy(self, app=None):
        rng, mode = self._rng, self._rng.choice(("InPlace",) * 7 + ("AtCreation",))
        automation = {"hourlyCpu": mode == "InPlace" and rng.random() < 0.6}
        automation |= {"onDeferred": rng.choice(("Wait", "Daily", "Evict", "Evict"))}
        automation |= {"lowerAfter": rng.choice(("5m", "6h"))}
        if rng.random() < 0.3:
            automation["maxGrowth"] = rng.choice((1, 2, 8))
        spec = {"mode": mode, "automation": automation}
        if rng.random() < 0.3:
            spec["max"] = {"cpu": rng.choice(("1", "3")), "memory": rng.choice(("1Gi", "6Gi"))}
        self._set_policy(spec, "")
        return f"the Policy is {spec}"

    @_event(2)
    async def turn_policy_off(self, app):
        spec = (self._api.get("policies", NAMESPACE, "own") or {"spec": {}})["spec"]
        off = {
            "the mode Recommend": {"mode": "Recommend"},
            "the mode Ignore": {"mode": "Ignore"},
            "an invalid Policy": spec | {"mode": "InPlace", "automation": {"timeZone": "Atlantis"}},
            "the Policy's deletion": None,
        }
        why = self._rng.choice(list(off))
        self._set_policy(off[why], why)
        return why

    @_event(2)
    async def pause(self, app):
        namespace = self._rng.choice((NAMESPACE, None))
        await pause.set_pause(self._processes.client(), namespace, "an incident")
        why = self._stops["", f"pause {namespace}"] = f"a pause of {namespace or 'the cluster'}"
        return why

    @_event(2)
    async def opt_out(self, app):
        name = self._rng.choice((app.name, ""))
        self._annotate(name, _OPT_OUT)
        why = self._stops[name, "opt-out"] = f"an opt-out of {name or 'the namespace'}"
        return why

    @_event(1)
    async def uninstall(self, app):
        await self._processes.uninstall()
        why = self._stops["", "uninstall"] = "an uninstall"
        return why

    async def _resume(self):
        if ("", "uninstall") in self._stops:
            self._processes.install()
        for item in self._api.all("configmaps"):
            if "pause" in (metadata := item["metadata"])["name"]:
                self._api.remove("configmaps", metadata["namespace"], metadata["name"])
        for name in ("", *self._cluster.apps):
            self._annotate(name, {})
        was_off, self._stops = ("", "policy") in self._stops, {}
        return "trimtab may act again" + (f", and {await self.edit_policy()}" if was_off else "")

    @_event(5)
    async def rebalance(self, app):
        """Overloads a node, and rebalances. A pod may crash between the plan and the eviction."""
        api, name = self._api, self._running_pod(app)
        lines = [await self.fill_node(app), "trimtab rebalance --by requests --apply"]

        def crash_pod(client, *_):
            if client.access.context == process and api.get("pods", NAMESPACE, name):
                api.after_write[api.after_write.index(crash_pod)] = lambda *_: None
                self._cluster.end_container(name, "Error")

        if (process := self._processes.start_rebalance()) and name and self._rng.random() < 0.4:
            api.after_write.insert(0, crash_pod)
            lines.append(f"{name} crashes at its first write")
        return "; ".join(lines)

    # Crashes

    @_event(3)
    async def crash(self, app):
        if writes := self._rng.randrange(6):
            self._processes.writes_until_crash = writes
            return f"the process that makes write number {writes} from now crashes"
        self._processes.kill("operator")
        return "the operator crashes"

    @_event(2)
    async def toggle_webhook(self, app):
        if self._api.webhook:
            self._processes.kill("webhook")
            return "the webhook is down"
        self._processes.start_webhook()
        return "the webhook is up"

    def _running_pod(self, app):
        pods = filter(self._cluster.container_of, self._cluster.pods(app))
        return self._rng.choice([pod["metadata"]["name"] for pod in pods] or [None])

    def _set_policy(self, spec, why_stopped):
        self._stops.pop(("", "policy"), None)
        if why_stopped:
            self._stops["", "policy"] = why_stopped
        if spec is None:
            return self._api.remove("policies", NAMESPACE, "own")
        self._api.put(
            "policies", {"metadata": {"namespace": NAMESPACE, "name": "own"}, "spec": spec}
        )

    def _annotate(self, workload, annotations):
        key = ("deployments", NAMESPACE, workload) if workload else ("namespaces", "", NAMESPACE)
        item = self._api.get(*key)
        self._api.put(key[0], item | {"metadata": item["metadata"] | {"annotations": annotations}})
