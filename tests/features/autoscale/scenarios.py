"""Seeded situations for one pass of the controller."""

import random

from tests.features.autoscale.stage import part, resource, supplied

MI = 2**20
# Every age is minutes from an edge, so that the time a test takes cannot matter. `age` is the
# sample's.
STATES = {
    "ready": {},
    "silent": {},
    "deleted": {},
    "failed": {"phase": "Failed"},
    "finished": {"phase": "Succeeded", "ready": "False"},
    "pending": {"phase": "Pending", "ready": "False"},
    "no condition": {"ready": None},
    "no start": {"started": None},
    "young, unready": {"started": 60, "ready": "False", "changed": 10},
    "young, sampled early": {"started": 60, "changed": 15},
    "young, sampled late": {"started": 60, "changed": 50},
    "never ready": {"ready": "False", "changed": 3590},
    "was ready": {"ready": "False", "changed": 600},
    "unknown": {"ready": "Unknown"},
    "no containers": {},
    "half measured": {},
}
POD_SPECS = (
    *("plain",) * 6,
    *("two", "two", "sidecar", "sidecar", "pod-level"),
    *("pod-level memory", "no request", "zero request", "failed pod without requests"),
)


class Scenario(random.Random):
    def stage(self, stage, name):
        self.on, self.name = stage, name
        self.load = self.choice([0.2, 0.5, 0.8, 0.95, 1, 1.05, 1.2, 1.6, 3])
        self.percent = self.choice([30, 50, 70, 80, 150])
        self.pod_spec = self.choice(POD_SPECS)
        self.states = self._states()
        for number, state in enumerate(self.states):
            self._pod(f"{name}-{number}", state)
        if self.random() < 0.12:
            stage.uses(name, f"{name}-gone", self._usage(3))
        current = max(1, len(self.states) + self.choice([0, 0, 0, 0, 1, 3, -1, -2]))
        running = self.choice([current] * 4 + [current + 1, 0])
        stage.deployment(name, 0 if self.random() < 0.02 else current, running)
        least = self.choice([1] * 12 + [current] * 3 + [current + 2])
        most = max(
            least, self.choice([100] * 12 + [current, current + 1, current + 1, current - 1])
        )
        metrics = [self._metric(n) for n in range(self.choice([1] * 8 + [2, 2, 2, 3, 0]))]
        stage.hpa(name, *metrics, minReplicas=least, maxReplicas=most, **self._behavior())

    def _states(self):
        count = self.choice([0, *(1, 2, 3, 3, 4, 4, 5) * 4])
        odd = self.choice([0, 0.3, 0.3, 0.6])
        unusual = [*STATES, *["silent"] * 6, "pending"]
        return [self.choice(unusual) if self.random() < odd else "ready" for _ in range(count)]

    def _spec(self):
        app = part(cpu=self.choice(["500m", "500m", "333m"]), memory="200Mi")
        other = part("other", cpu="100m", memory="50Mi")
        return {
            "two": {"containers": [app, other]},
            "sidecar": {
                "containers": [app],
                "initContainers": [part("setup"), other | {"restartPolicy": "Always"}],
            },
            "pod-level": {
                "containers": [app, part("other")],
                "resources": {"requests": {"cpu": "700m", "memory": "300Mi"}},
            },
            "pod-level memory": {
                "containers": [self.choice([app, part()])],
                "resources": {"requests": {"memory": "300Mi"}},
            },
            "no request": {"containers": [app, part("other")]},
            "zero request": {"containers": [part(cpu="0", memory="0")]},
        }.get(self.pod_spec, {"containers": [app]})

    def _usage(self, times=1):
        share = times * self.load * self.percent / 100 * self.uniform(0.9, 1.1)
        sizes = {"app": (500, 200)}
        if self.pod_spec in ("two", "sidecar", "pod-level", "no request"):
            sizes["other"] = (100, 50)
        return {
            name: {"cpu": f"{int(cpu * share * 1e6)}n", "memory": f"{int(mib * share * 1024)}Ki"}
            for name, (cpu, mib) in sizes.items()
        }

    def _pod(self, name, state):
        stage, usage = self.on, self._usage()
        stage.pod(self.name, name, self._spec(), **STATES[state])
        if state == "deleted":
            stage.delete(name)
        if state == "half measured":
            del usage["app"][self.choice(["cpu", "memory"])]
        if state not in ("silent", "finished"):
            stage.uses(self.name, name, {} if state == "no containers" else usage)
        if self.pod_spec == "failed pod without requests" and name.endswith("-0"):
            stage.pod(self.name, f"{name}-failed", {"containers": [part()]}, phase="Failed")

    def _metric(self, number):
        kind = self.choice(
            ["Resource"] * 7 + ["Container"] * 2 + ["Pods", "Object", "External"] * 1
        )
        if kind not in ("Resource", "Container"):
            return self._supplied(kind, f"{self.name}-m{number}")
        name = self.choice(["cpu", "cpu", "cpu", "memory"])
        value = f"{5 * self.percent}m" if name == "cpu" else f"{2 * self.percent}Mi"
        container = self.choice(["app", "app", "other"]) if kind == "Container" else None
        return resource(name, self.choice([self.percent, self.percent, value]), container)

    def _supplied(self, kind, name):
        stage, served, count = self.on, self.random() < 0.85, max(1, len(self.states))
        if kind == "Pods":
            for number, state in enumerate(self.states):
                if served and state != "silent":
                    value = f"{int(10_000 * self.load * self.uniform(0.9, 1.1))}m"
                    stage.custom(f"pods/*/{name}", self.name, f"{self.name}-{number}", value)
            return supplied(kind, name, "10")
        goal = self.choice(["10", f"={10 * count}"])
        total = int(10_000 * count * self.load)
        if kind == "Object":
            if served:
                stage.custom(f"services/front/{name}", self.name, "front", f"{total}m")
            return supplied(kind, name, goal)
        for queue, value in [("a", total // 3), ("a", total - total // 3), ("b", 10**6)] * served:
            stage.external(name, {"queue": queue}, f"{value}m")
        return supplied(kind, name, goal, selector={"matchLabels": {"queue": "a"}})

    def _behavior(self):
        if self.random() < 0.65:
            return {}
        return {"behavior": {way: self.rules([0, 0, 0, 600], [60]) for way in WAYS}}

    def rules(self, windows, periods):
        rules = {"stabilizationWindowSeconds": self.choice(windows)}
        if self.random() < 0.7:
            sizes = [("Pods", 1), ("Pods", 3), ("Percent", 10), ("Percent", 50), ("Percent", 90)]
            rules["policies"] = [
                {"type": kind, "value": value, "periodSeconds": self.choice(periods)}
                for kind, value in self.sample(sizes, self.choice([1, 2]))
            ]
            rules["selectPolicy"] = self.choice(["Max", "Max", "Max", "Min", "Min", "Disabled"])
        if self.random() < 0.3:
            rules["tolerance"] = self.choice(["0", "0.03", "0.3"])
        return rules


WAYS = ("scaleUp", "scaleDown")
