"""Builds a busy database on a real API server, and the series that a backend may hold about it."""

import hashlib
import uuid
from datetime import UTC, datetime

import pytest

import trimtab
from tests.support import history
from tests.support.history import END, MI
from trimtab.base.times import HOUR, MINUTE

START = END - 6 * HOUR
NODE = "node-1"
BUSY, IDLE = (3, 6000 * MI), (0.02, 20 * MI)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def made_up_uid(text):
    return str(uuid.UUID(digest(text)[:32]))


def create(api, kind, namespace, name, labels=None, owner=None, **fields):
    metadata = {"namespace": namespace, "name": name, "labels": labels or {}}
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        metadata["ownerReferences"] = [
            reference | {k: owner["metadata"][k] for k in ("name", "uid")}
        ]
    return api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata} | fields)


def publish(api, namespace, workload="StatefulSet/db", pod="db-0", since=START):
    """The namespace, its workload and one running pod. Gives the pod's UID."""
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    owner = api.create(manifest := history.manifest(namespace, workload))
    if workload.startswith("Deployment"):
        fields = {"apiVersion": "apps/v1", "spec": manifest["spec"]}
        owner = create(api, "ReplicaSet", namespace, pod[:-6], owner=owner, **fields)
    started = datetime.fromtimestamp(since / 1000, UTC).isoformat()
    container = {"name": "app", "image": "app", "imageID": "app", "ready": True, "restartCount": 0}
    container["containerID"] = f"containerd://{digest(namespace)}"
    container["state"] = {"running": {"startedAt": started}}
    status = {"phase": "Running", "startTime": started, "containerStatuses": [container]}
    spec = manifest["spec"]["template"]["spec"] | {"nodeName": NODE}
    made = create(api, "Pod", namespace, pod, owner=owner, spec=spec, status=status)
    return made["metadata"]["uid"]


def usage(namespace, amounts, *, pod="db-0", uid=None, start=START, end=END, **labels):
    """Returns a container's series. They have no `id` label unless a `uid` is given."""
    cgroup = uid and f"/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/{digest(uid)}"
    cores, memory = amounts
    labels = {"id": cgroup, "name": ""} | labels
    times = history.scrapes(start, end, MINUTE)
    return history.container(namespace, pod, times, cores=cores, memory=memory, labels=labels)


def owner(namespace, uid, *, pod="db-0", workload="StatefulSet/db", **labels):
    times = history.scrapes(START, END, MINUTE)
    return history.owners(namespace, pod, times, workload, uid=uid, labels=labels)


def scan(api, **options):
    defaults = {"history": "6h", "at": END / 1000, "cache": False}
    return trimtab.recommend(kubeconfig=api.kubeconfig, **defaults | options)


def assert_busy(report, namespace):
    """Every figure is of the busy database, which is counted once."""
    assert report.complete, report.notes
    (row,) = (row for row in report.containers if row.namespace == namespace)
    assert row.usage.cpu_max == pytest.approx(BUSY[0], rel=1e-3)
    assert row.usage.cpu_p50 == pytest.approx(BUSY[0], rel=0.02)
    assert row.usage.memory_max == BUSY[1]
    assert row.usage.cpu_samples == pytest.approx(360, abs=3)
