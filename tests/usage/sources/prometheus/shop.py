"""Builds one small application, as objects and as series, with known answers."""

import numpy as np
import pytest

import trimtab

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
END = 1_700_006_400_000
MI = 2**20
NAMESPACE = "rate-limit-queue"  # words that backends also use in their errors
LIVE_POD, OLD_POD = "api-7d9f8b6c5d-x2k4q", "api-5c6b7f9d84-m8z7w"
STEP = 30_000
PEAK = 700 * MI  # one sample of the old pod, on a whole hour, where ranges are cut


def publish(api_server, namespace=NAMESPACE):
    """The Deployment `api` with one pod. Its previous ReplicaSet and pod are gone."""
    labels = {"app": "api"}
    pod = {"containers": [{"name": "app", "image": "app"}]}
    spec = {"selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}

    def create(version, kind, name, owner=None, **fields):
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
            names = {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [reference | names]
        manifest = {"apiVersion": version, "kind": kind, "metadata": metadata}
        return api_server.create(manifest | fields)

    api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    deployment = create("apps/v1", "Deployment", "api", spec=spec)
    replicas = create("apps/v1", "ReplicaSet", LIVE_POD[:-6], deployment, spec=spec)
    create("v1", "Pod", LIVE_POD, replicas, spec=pod, status={"phase": "Running"})


def usage(labels, times, cores, memory):
    yield "container_cpu_usage_seconds_total", labels, times, (times - times[0]) / 1000 * cores
    yield "container_memory_working_set_bytes", labels, times, memory


def series(length=6 * HOUR, *, cores=0.1, owners=True, names=None, **more):
    """The old pod for the first half of `length`, and the live one for the second."""
    half = END - length // 2
    for pod, start, end in ((OLD_POD, END - length, half), (LIVE_POD, half, END)):
        times = np.arange(start, end + 1, STEP)
        labels = {"namespace": NAMESPACE, "pod": pod, "container": "app"}
        labels = {(names or {}).get(key, key): value for key, value in labels.items()} | more
        memory = np.where((times == half - HOUR) & (pod == OLD_POD), PEAK, 100 * MI)
        yield from usage(labels, times, cores, memory)
        if owners:
            labels = {"namespace": NAMESPACE, "pod": pod, **more}
            owner = {"owner_kind": "ReplicaSet", "owner_name": pod[:-6]}
            yield "kube_pod_owner", labels | owner, times, 1


def scan(api_server, url, **options):
    defaults = {"namespace": NAMESPACE, "history": "6h", "at": END / 1000, "cache": False}
    return trimtab.recommend(kubeconfig=api_server.kubeconfig, prometheus=url, **defaults | options)


def notes(report):
    return {note.code: note.message for note in report.notes}


def assert_right(report, length=6 * HOUR, cores=0.1):
    """Every sample was read, and none twice."""
    assert report.complete, report.notes
    (row,) = report.containers
    assert row.usage.cpu_samples == length // STEP
    assert row.usage.cpu_max == pytest.approx(cores, rel=1e-4)
    assert row.usage.memory_max == PEAK


def why_unread(report):
    """Checks that no figure passes for known."""
    assert not report.complete
    for row in report.containers:
        assert (row.usage.cpu_max, row.usage.memory_max) == (None, None)
        assert row.recommended == row.current
    return notes(report)["not-read"]
