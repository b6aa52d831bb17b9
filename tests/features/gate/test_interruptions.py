"""OOM kills, evictions and workloads, on a real API server with statuses as a kubelet writes them.

Only the usage is scripted, since this API server has no kubelet. test_lab.py has a real kill.
"""

import itertools
import json
import time
from datetime import UTC, datetime

import pytest

from tests.usage.live.fake import stamp
from trimtab.base.resources import MI, Amounts
from trimtab.features.gate.logic.readings import RunReadings
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.readers import pods
from trimtab.features.gate.workflow.measurement import Measurement
from trimtab.k8s.attribution import likely_workload_name
from trimtab.usage.live.model import ContainerSample, Kubelet, NodeSample, PodSample, Reading
from trimtab.usage.live.sampler import Sampler

NUMBERS = itertools.count()
RBAC = "rbac.authorization.k8s.io"


def ended(reason="OOMKilled", code=137, ago=0):
    return {"terminated": {"reason": reason, "exitCode": code, "finishedAt": stamp(ago)}}


class Shop:
    """A namespace whose pods each use 10Mi on the node n1."""

    def __init__(self, api):
        self.api, self.name, self.running = api, f"gate-{next(NUMBERS)}", []
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        self.make("v1", "ServiceAccount", "default")

    def make(self, version, kind, name, owner=None, labels=None, **fields):
        metadata = {"namespace": self.name, "name": name, "labels": labels}
        if owner:
            keys = "apiVersion", "kind", "name"
            reference = dict(zip(keys, owner, strict=True)) | {"uid": "u", "controller": True}
            metadata["ownerReferences"] = [reference]
        self.api.create({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})

    def pod(self, name, owner=None, labels=None):
        sizes = {"requests": {"memory": "32Mi"}, "limits": {"memory": "64Mi"}}
        spec = {
            "nodeName": "n1",
            "initContainers": [{"name": "setup", "image": "i"}],
            "containers": [{"name": "app", "image": "i", "resources": sizes}],
        }
        self.make("v1", "Pod", name, owner, labels, spec=spec)
        self.running.append(name)

    def status(self, pod, **status):
        patch = json.dumps({"status": status})
        self.kubectl("patch", "pod", pod, "--subresource=status", "--type=merge", "-p", patch)

    def container(self, pod, restarts, last=None, state=None, name="app"):
        status = {"name": name, "restartCount": restarts, "lastState": last or {}}
        status["state"] = state or {"running": {}}
        key = "containerStatuses" if name == "app" else "initContainerStatuses"
        self.status(pod, **{key: [status]})

    def delete(self, pod):
        self.kubectl("delete", "pod", pod, "--force", "--wait=false")

    def evict(self, pod):
        path = f"/api/v1/namespaces/{self.name}/pods/{pod}/eviction"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        body["deleteOptions"] = {"gracePeriodSeconds": 0}
        self.api.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(body))

    def kubectl(self, *words):
        return self.api.kubectl("-n", self.name, *words)

    def gate(self, verbs=None):
        """Measures as an administrator, or as a user who has only these verbs on pods."""
        kubeconfig = self.api.kubeconfig
        if verbs is not None:
            kubeconfig = self.api.kubeconfig_for(self.name, "ci")
        if verbs:
            rule = {"apiGroups": [""], "resources": ["pods"], "verbs": verbs}
            self.make(f"{RBAC}/v1", "Role", "ci", rules=[rule])
            self.kubectl(
                "create", "rolebinding", "ci", "--role=ci", f"--serviceaccount={self.name}:ci"
            )
        given = {"kubeconfig": kubeconfig, "namespace": self.name, "nodes": 1}
        return Measurement(GateOptions.from_keywords(given, "gate"), None)


@pytest.fixture
def shop(api_server, monkeypatch):
    shop = Shop(api_server)

    async def kubelets(self):
        return [Kubelet("n1")]

    async def summary(self, kubelet):
        return sample("n1", time.time_ns() // 10**6, dict.fromkeys(shop.running, 10), shop.name)

    monkeypatch.setattr(Sampler, "kubelets", kubelets)
    monkeypatch.setattr(Sampler, "summary", summary)
    monkeypatch.setattr(pods, "STATUS_DELAY_SECONDS", 0)
    return shop


def sample(node, when, mebibytes, namespace="shop"):
    listed = (
        PodSample(namespace, pod, (ContainerSample("app", Reading(when, 0.1, used * MI)),))
        for pod, used in mebibytes.items()
    )
    return NodeSample(node, None, (), tuple(listed))


def seen(summary):
    return sorted((each.name, each.kind, each.count) for each in summary.interruptions)


def test_kills_between_samples_count_even_if_the_pod_is_then_deleted_or_replaced(shop):
    for name in ("twice", "db-0", "crashes"):
        shop.pod(name)
    with shop.gate() as gate:
        shop.container("twice", 1, ended())
        shop.container("twice", 1, ended(), {"waiting": {"reason": "CrashLoopBackOff"}})
        shop.container("twice", 2, ended())
        shop.container("db-0", 0, state=ended(), name="setup")
        shop.delete("db-0")
        shop.pod("db-0")
        shop.container("crashes", 2, ended("Error", 1))
        shop.pod("report-29000000-x7k2p", ("batch/v1", "Job", "report-29000000"))
        shop.running.pop()
        shop.container("report-29000000-x7k2p", 0, state=ended())
        shop.delete("report-29000000-x7k2p")
        summary = gate.finish()
    assert summary.pods_watched and seen(summary) == [
        ("crashes/app", "restart", 2),
        ("db-0/setup", "oom-kill", 1),
        ("report-29000000-x7k2p/app", "oom-kill", 1),
        ("twice/app", "oom-kill", 2),
    ]
    [job] = [each for each in summary.interruptions if each.workload == "report"]
    assert job.message == "was OOM-killed, with a memory limit of 64Mi"
    assert abs((datetime.now(UTC) - job.time).total_seconds()) < 60


def test_nothing_from_before_the_run_counts(shop):
    for name in ("killed", "evicted", "reported-late"):
        shop.pod(name)
    shop.container("killed", 3, ended(), {"waiting": {"reason": "CrashLoopBackOff"}})
    shop.status("evicted", phase="Failed", reason="Evicted")
    with shop.gate() as gate:
        shop.container("killed", 4, ended())
        shop.container("reported-late", 0, state=ended(ago=30))
        shop.delete("evicted")
        assert seen(gate.finish()) == []


def test_an_eviction_is_told_from_a_deletion(shop):
    for name in ("drained", "pressed", "scaled-down", "completed"):
        shop.pod(name)
    time.sleep(1)  # so that a status with no time of its own looks older than the run
    with shop.gate() as gate:
        shop.evict("drained")
        message = "The node was low on resource: ephemeral-storage."
        shop.status("pressed", phase="Failed", reason="Evicted", message=message)
        shop.kubectl("delete", "pod", "scaled-down", "--wait=false")
        shop.container("scaled-down", 0, state=ended("Error"))
        shop.status("completed", phase="Succeeded")
        shop.evict("completed")
        summary = gate.finish()
    assert {each.name: each.message for each in summary.interruptions} == {
        "drained/app": "was evicted through the Eviction API",
        "pressed/app": f"was evicted by its kubelet ({message[:-1]})",
    }


def test_containers_get_their_workload_their_requests_and_a_total(shop):
    labels = {"app": "a"}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "a", "image": "i"}]},
    }
    spec = {"selector": {"matchLabels": labels}, "template": template}
    shop.make("apps/v1", "ReplicaSet", "blue", ("apps/v1", "Deployment", "api"), spec=spec)
    for name in ("blue-a", "blue-b"):
        shop.pod(name, ("apps/v1", "ReplicaSet", "blue"))
    with shop.gate() as gate:
        summary = gate.finish()
    assert {(e.workload, e.requests) for e in summary.containers} == {
        ("api", Amounts(None, 32 * MI))
    }
    assert [(e.workload, e.replicas, e.memory.p99) for e in summary.totals] == [("api", 2, 20 * MI)]


@pytest.mark.parametrize(("verbs", "kills"), [([], 0), (["list"], 1)])
def test_without_the_permissions_usage_is_measured_and_a_note_says_what_is_missed(
    shop, verbs, kills
):
    owner = "apps/v1", "ReplicaSet", "api-5d9c7b6f4d"
    shop.pod("api-5d9c7b6f4d-x7k2p", owner, {"pod-template-hash": "5d9c7b6f4d"})
    with shop.gate(verbs) as gate:
        shop.container("api-5d9c7b6f4d-x7k2p", 1, ended())
        summary = gate.finish()
    [note] = [each.message for each in summary.notes if each.code == "kills-unseen"]
    assert "`watch` on pods" in note and not summary.pods_watched and not summary.gaps
    assert [each.workload for each in summary.containers] == ["api"]
    assert len(summary.interruptions) == kills


def test_a_total_sums_each_round_and_not_the_replicas_peaks():
    readings = RunReadings()
    for when, (first, second) in enumerate([(90, 10), (10, 90), (20, 20)]):
        for _ in range(2):  # the kubelets repeat a reading
            with readings.round("workers") as used:
                for node, pods_usage in (("n1", {"db-0": first}), ("n2", {"db-1": second})):
                    used += readings.add_node(sample(node, when, pods_usage), lambda pod: True)
    [total] = readings.summary(0, 3).totals
    assert (total.workload, total.memory.samples, total.memory.p99) == ("db", 3, 100 * MI)


@pytest.mark.parametrize(
    ("pod", "workload"),
    [
        ("cart-api-5d9c7b6f4d-x7k2p", "cart-api"),
        ("redis-6-0", "redis-6"),
        ("report-29000000-x7k2p", "report"),
        ("kube-proxy-x7k2p", "kube-proxy"),
        ("etcd-node-1", "etcd"),
        ("plain-shell", "plain-shell"),
        (f"{'a' * 52}-5d9c7x7k2p", "a" * 52),
    ],
)
def test_a_workload_is_guessed_from_its_pods_name(pod, workload):
    assert likely_workload_name(pod, "node-1") == workload
