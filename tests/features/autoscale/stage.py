"""Workloads, pods, metrics and HPAs for the control plane, in one namespace."""

import itertools
import time

import trimtab
from trimtab.base.times import format_time

_serial = itertools.count()


def ago(seconds):
    return format_time(int(time.time() - seconds) * 1000)


def target(goal):
    """A number is a Utilization, `=5` a Value, and any other text an AverageValue."""
    if isinstance(goal, int):
        return {"type": "Utilization", "averageUtilization": goal}
    if goal.startswith("="):
        return {"type": "Value", "value": goal[1:]}
    return {"type": "AverageValue", "averageValue": goal}


def resource(name, goal, container=None):
    source = {"name": name, "target": target(goal)}
    if container:
        return {"type": "ContainerResource", "containerResource": source | {"container": container}}
    return {"type": "Resource", "resource": source}


def supplied(kind, name, goal, **more):
    source = {"metric": {"name": name, **more}, "target": target(goal)}
    if kind == "Object":
        source["describedObject"] = {"apiVersion": "v1", "kind": "Service", "name": "front"}
    return {"type": kind, kind.lower(): source}


def part(name="app", **requests):
    return {"name": name, "image": "none", "resources": {"requests": requests}}


APP = part(cpu="1", memory="1Gi")


class Stage:
    def __init__(self, plane):
        self.plane, self.name = plane, f"stage-{next(_serial)}"
        plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        self.hpas = f"/apis/autoscaling/v2/namespaces/{self.name}/horizontalpodautoscalers"
        self.samples = self.series("metrics.k8s.io", "pods")

    def series(self, group, path):
        return self.plane.adapter.items.setdefault((group, f"{self.name}/{path}"), [])

    def add(self, api_version, kind, name, spec, status=None, **metadata):
        metadata |= {"namespace": self.name, "name": name}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        return self.plane.create(manifest | ({"status": status} if status else {}))

    def deployment(self, name, replicas, running=None, app=None, containers=(APP,)):
        labels = {"app": app or name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        return self.add("apps/v1", "Deployment", name, spec, running and {"replicas": running})

    def replicas(self, name):
        path = f"/apis/apps/v1/namespaces/{self.name}/deployments/{name}/scale"
        return self.plane.send("GET", path)["spec"].get("replicas", 0)

    def hpa(self, name, *metrics, scales=None, status=None, **spec):
        reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name} | (scales or {})
        spec = {"scaleTargetRef": reference, "maxReplicas": 100, "metrics": metrics} | spec
        return self.add("autoscaling/v2", "HorizontalPodAutoscaler", name, spec, status)

    def pod(self, app, name, spec=None, phase="Running", started=3600, ready="True", changed=3590):
        """`started` and `changed`, when its readiness last did, are in seconds ago."""
        conditions = [{"type": "Ready", "status": ready, "lastTransitionTime": ago(changed)}]
        status = {"phase": phase, "conditions": conditions if ready else []}
        status |= {} if started is None else {"startTime": ago(started)}
        spec = {"containers": [APP], "nodeName": "node"} | (spec or {})
        self.add("v1", "Pod", name, spec, status, labels={"app": app})

    def delete(self, pod):
        """With no kubelet to finish it, it stays Terminating."""
        self.plane.send("DELETE", f"/api/v1/namespaces/{self.name}/pods/{pod}")

    def uses(self, app, pod, containers, age=5):
        metadata = {"namespace": self.name, "name": pod, "labels": {"app": app}}
        listed = [{"name": name, "usage": usage} for name, usage in containers.items()]
        item = {"metadata": metadata, "timestamp": ago(age), "window": "20.04s"}
        self.samples.append(({"app": app}, item | {"containers": listed}))

    def serving(self, name, *millicores, containers=(APP,)):
        """A Deployment with a pod for each figure. None is a pod without metrics."""
        self.deployment(name, len(millicores), len(millicores), containers=containers)
        for number, used in enumerate(millicores):
            self.pod(name, f"{name}-{number}", {"containers": containers})
            if used is not None:
                usage = {"cpu": f"{used}m", "memory": "256Mi"}
                self.uses(name, f"{name}-{number}", {each["name"]: usage for each in containers})

    def custom(self, path, app, described, value):
        item = {"describedObject": {"name": described}, "metric": {"name": "any"}, "value": value}
        self.series("custom.metrics.k8s.io", path).append(({"app": app}, item))

    def external(self, name, labels, value):
        item = {"metricName": name, "metricLabels": labels, "value": value}
        self.series("external.metrics.k8s.io", name).append((labels, item))

    def clear_hpas(self):
        self.plane.send("DELETE", self.hpas)

    @property
    def flags(self):
        return ["--kubeconfig", self.plane.kubeconfig, "-n", self.name]

    def report(self, **options):
        where = {"kubeconfig": self.plane.kubeconfig, "namespace": self.name}
        return trimtab.autoscale(**where | options)
