"""Manifests for the real API server, usage for a real Prometheus, and a scan of both."""

import contextlib
import itertools
import time

import numpy as np

import trimtab
from benchmarks.fleet.api import ApiError
from trimtab.base.tasks import run
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.snapshot.reader import read_snapshot

MI = 2**20
END = (int(time.time()) // 3600 - 1) * 3600  # in seconds
WINDOW = {"at": END, "history": "2h", "min_history": "30m", "cache": False}
APPS, BATCH, ARGO, KRUISE = "apps/v1", "batch/v1", "argoproj.io/v1alpha1", "apps.kruise.io/v1beta1"
_serial = itertools.count()


def container(name="app", cpu="1", memory="1Gi", **more):
    requests = {"cpu": cpu, "memory": memory}
    return {"name": name, "image": "none", "resources": {"requests": requests}, **more}


def template(*containers, labels=None, annotations=None, **spec):
    metadata = {"labels": {"app": "any", **(labels or {})}, "annotations": annotations}
    return {"metadata": metadata, "spec": {"containers": containers or [container()], **spec}}


def reference(owner, controller=True):
    uid = owner["metadata"].get("uid", "none")
    identity = {key: owner[key] for key in ("apiVersion", "kind")}
    return {**identity, "name": owner["metadata"]["name"], "uid": uid, "controller": controller}


def unlisted(api_version, kind, name):
    """An owner that exists only in references."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}


def install_crd(api, api_version, kind, annotations=None, **details):
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        **details,
    }
    definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    with contextlib.suppress(ApiError):  # another test may have installed it
        metadata = {"name": f"{plural}.{group}", "annotations": annotations}
        api.create({**definition, "metadata": metadata, "spec": spec})


class Space:
    """One namespace on the API server."""

    def __init__(self, api, name=None, **metadata):
        self.api, self.name = api, name or f"space-{next(_serial)}"
        self.series = []
        metadata["name"] = self.name
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def add(self, api_version, kind, name, spec, owner=None, status=None, **metadata):
        metadata |= {"namespace": self.name, "name": name}
        if owner:
            metadata["ownerReferences"] = [reference(owner)]
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        return self.api.create({**manifest, "status": status} if status else manifest)

    def controller(self, kind, name, owner=None, pods=None, spec=None, **metadata):
        selector = {"matchLabels": {"app": "any"}}
        spec = {"selector": selector, "template": pods or template(), **(spec or {})}
        return self.add(APPS, kind, name, spec, owner, **metadata)

    def job(self, name, owner=None, pods=None, **metadata):
        spec = {"template": pods or template(restartPolicy="Never")}
        return self.add(BATCH, "Job", name, spec, owner, **metadata)

    def pod(self, name, owner=None, *containers, phase="Running", spec=None, status=None, **more):
        spec = {"containers": containers or [container()], "nodeName": "node-1", **(spec or {})}
        if phase != "Running":
            spec["restartPolicy"] = "Never"
        return self.add("v1", "Pod", name, spec, owner, {"phase": phase, **(status or {})}, **more)

    def deployment(self, name, *in_pod, pods=None, **details):
        """With a ReplicaSet and the pod NAME-5d8f7c9b6-x2k4p."""
        deployment = self.controller("Deployment", name, pods=pods, **details)
        replica_set = self.controller("ReplicaSet", f"{name}-5d8f7c9b6", deployment, pods)
        labels = {"pod-template-hash": "5d8f7c9b6"}
        self.pod(f"{name}-5d8f7c9b6-x2k4p", replica_set, *in_pod, labels=labels)
        return deployment

    def autoscaler(self, name, scaled):
        target = {key: reference(scaled)[key] for key in ("apiVersion", "kind", "name")}
        spec = {"scaleTargetRef": target, "maxReplicas": 3}
        return self.add("autoscaling/v2", "HorizontalPodAutoscaler", name, spec)

    def scaled_object(self, name, deployment):
        """Has a 50% CPU trigger, and no HPA, as when it is paused."""
        install_crd(self.api, "keda.sh/v1alpha1", "ScaledObject")
        cpu = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}
        spec = {"scaleTargetRef": {"name": deployment}, "triggers": [{"type": "cron"}, cpu]}
        return self.add("keda.sh/v1alpha1", "ScaledObject", name, spec)

    def uses(self, pod, cores, mebibytes, container="app", *, end=END, hours=2, step=30, **labels):
        times = np.arange(end - int(hours * 3600), end + 1, step)
        labels |= {"namespace": self.name, "pod": pod, "container": container}
        counter = (times - times[0]) * cores
        self.series += [
            ("container_cpu_usage_seconds_total", labels, times * 1000, counter),
            ("container_memory_working_set_bytes", labels, times * 1000, mebibytes * MI),
        ]

    def user(self, *resources):
        """A kubeconfig that may only get and list these, and only here."""
        name = f"user-{next(_serial)}"
        groups = ["", "apps", "batch", "autoscaling", "argoproj.io", "keda.sh"]
        rules = [{"apiGroups": groups, "resources": resources, "verbs": ["get", "list"]}]
        if resources:
            grant(self.api, self.name, name, rules, self.name)
        return self.api.kubeconfig_for(self.name, name)

    def snapshot(self, kubeconfig=None, job_label=None):
        return snapshot(kubeconfig or self.api.kubeconfig, [self.name], job_label)

    def workloads(self, kubeconfig=None, job_label=None):
        (namespace,) = self.snapshot(kubeconfig, job_label).namespaces
        return {str(each.key): each for each in namespace.workloads}

    def recommend(self, url, **options):
        options = {"kubeconfig": self.api.kubeconfig, "namespace": self.name, **options}
        return trimtab.recommend(prometheus=url, **WINDOW, **options)


def grant(api, home, account, rules, namespace=None):
    """Gives a service account these rules in one namespace, or everywhere."""
    role = "Role" if namespace else "ClusterRole"
    group = "rbac.authorization.k8s.io"
    metadata = {"name": f"test-{next(_serial)}", **({"namespace": namespace} if namespace else {})}
    common = {"apiVersion": f"{group}/v1", "metadata": metadata}
    api.create({**common, "kind": role, "rules": rules})
    subjects = [{"kind": "ServiceAccount", "namespace": home, "name": account}]
    role_ref = {"apiGroup": group, "kind": role, "name": metadata["name"]}
    api.create({**common, "kind": f"{role}Binding", "subjects": subjects, "roleRef": role_ref})
    rule = rules[0]
    asked = {"verb": rule["verbs"][0], "group": rule["apiGroups"][0], "namespace": namespace}
    wait_until_allowed(api, home, account, resource=rule["resources"][0], **asked)


def wait_until_allowed(api, home, account, **attributes):
    """The authorizer learns of new rules a moment after they are written."""
    spec = {"user": f"system:serviceaccount:{home}:{account}", "resourceAttributes": attributes}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
    deadline = time.monotonic() + 30
    while not api.create({**review, "metadata": {}, "spec": spec})["status"]["allowed"]:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def snapshot(kubeconfig, namespaces, job_label=None):
    async def read():
        async with Client(load_access(kubeconfig, None)) as client:
            return await read_snapshot(client, namespaces, job_label)

    return run(read())


def rows(report):
    return {f"{row.kind}/{row.workload}/{row.container}": row for row in report.containers}


def said(holder, code):
    return " ".join(note.message for note in holder.notes if note.code == code)
