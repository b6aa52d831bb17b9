"""Automation's pods, as their kubelet and the kernel have them."""

import json
from typing import NamedTuple

from tests.chart.site import HOME, deployment, pod_spec
from trimtab.base.quantity import Quantity
from trimtab.k8s.crds.automation import SIZED_ANNOTATION

SPACE = "automated"


class Running(NamedTuple):
    pod: dict
    shares: int
    memory_limit: int

    @property
    def run(self):
        """Differs after a restart, and for another pod."""
        status = self.pod["status"]["containerStatuses"][0]
        return self.pod["metadata"]["uid"], status["containerID"], status["restartCount"]


def signal(site, name):
    """A file that the pods see in /signals."""
    return site.lab.kubeconfig.with_name("signals") / name


def run(site, name, script, resources, *, node=HOME, replicas=1, container=None, **more):
    pod = pod_spec(script, resources, node) | more
    folder = {"path": str(signal(site, "")), "type": "DirectoryOrCreate"}
    pod["volumes"] = [{"name": "signals", "hostPath": folder}]
    pod["containers"][0] |= {"volumeMounts": [{"name": "signals", "mountPath": "/signals"}]}
    pod["containers"][0] |= container or {}
    site.send("POST", "deployments", SPACE, json=deployment(SPACE, name, pod, replicas))


def pods(site, name):
    found = site.get("pods", SPACE, labels=f"app={name}")
    return [each for each in found if "deletionTimestamp" not in each["metadata"]]


def only_pod(site, name):
    found = pods(site, name)
    return len(found) == 1 and found[0]


def running(site, name, test=lambda pod: True):
    """Waits until its one pod runs and passes the test."""

    def look():
        pod = only_pod(site, name)
        if pod and "running" in pod["status"]["containerStatuses"][0]["state"] and test(pod):
            files = ("cpu.shares", "memory.limit_in_bytes")
            return Running(pod, *(site.cgroup(pod, each) for each in files))
        return None

    return site.wait_for(f"the pod of {name}", look)


def replace(site, name):
    old = running(site, name).pod["metadata"]["name"]
    site.send("DELETE", "pods", SPACE, old)
    return running(site, name, lambda pod: pod["metadata"]["name"] != old)


def actual(pod):
    """The resources that the kubelet says are in force."""
    return pod["status"]["containerStatuses"][0]["resources"]


def milli(pod):
    return Quantity.parse(actual(pod)["requests"]["cpu"]).milli_value


def is_ready(pod):
    return pod["status"]["containerStatuses"][0]["ready"]


def sized_note(pod):
    note = pod["metadata"].get("annotations", {}).get(SIZED_ANNOTATION)
    return note and json.loads(note)["containers"]["app"]
