"""Runs a real API server and kube-scheduler, and plays the kubelets, ReplicaSets and metrics."""

import contextlib
import itertools
import json
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx

from trimtab.features.rebalance.model import EvictionCandidate, MeasuredCluster

from ..fleet.api import Api
from ..fleet.common import FleetError, Json
from ..fleet.servers import Servers, free_ports, program
from . import manifests
from .clusters import changed, with_pods

_METRICS = f"/apis/{manifests.METRICS}/v1beta1"


class Landing(NamedTuple):
    evicted: EvictionCandidate
    node: str


@contextlib.contextmanager
def control_plane() -> Iterator["ControlPlane"]:
    with tempfile.TemporaryDirectory(prefix="trimtab-rebalance-") as folder:
        root = Path(folder).resolve()
        servers = Servers(root)
        with contextlib.ExitStack() as stack:
            stack.callback(servers.stop, grace_seconds=0)
            api = servers.kubernetes(*free_ports(3))
            flags = [
                f"--kubeconfig={root / 'kubeconfig'}",
                "--leader-elect=false",
                "--secure-port=0",
            ]
            log = stack.enter_context((root / "kube-scheduler.log").open("wb"))
            scheduler = subprocess.Popen([program("kube-scheduler"), *flags], env={}, stderr=log)
            stack.callback(scheduler.wait)
            stack.callback(scheduler.kill)
            yield ControlPlane(api, root / "kubeconfig")


class ControlPlane:
    def __init__(self, api: Api, kubeconfig: Path) -> None:
        self.kubeconfig, self._api = kubeconfig, api
        self._start = MeasuredCluster((), ())
        self._pods: dict[str, EvictionCandidate] = {}  # the live ones; an unbound one has no node
        self._replaces: dict[str, EvictionCandidate] = {}
        self._uids: dict[str, str] = {}  # of pods and ReplicaSets
        self._landings: list[Landing] = []
        self._serial = itertools.count()
        self._lock = threading.Lock()
        api.create(manifests.PRIORITY_CLASS)
        api.create(manifests.metrics_definition("nodes", "NodeMetrics", "Cluster"))
        api.create(manifests.metrics_definition("pods", "PodMetrics", "Namespaced"))
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def cluster(self) -> MeasuredCluster:
        with self._lock:
            return with_pods(self._start, [each for each in self._pods.values() if each.pod.node])

    def load(self, cluster: MeasuredCluster) -> None:
        with self._lock:
            old, self._pods, self._uids = self._pods, {}, {}
        for namespace in {each.pod.namespace for each in old.values()}:
            for group, plural in (
                ("/api/v1", "pods"),
                ("/apis/apps/v1", "replicasets"),
                (_METRICS, "pods"),
            ):
                self._delete(f"{group}/namespaces/{namespace}/{plural}")
        self._delete("/api/v1/nodes")
        self._start = cluster
        for name in {each.pod.namespace for each in cluster.pods}:
            self._api.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        replicas = Counter(each.pod.labels["app"] for each in cluster.pods)
        for app, each in {each.pod.labels["app"]: each for each in cluster.pods}.items():
            created = self._api.create(manifests.replica_set(each, replicas[app]))
            self._uids[app] = created["metadata"]["uid"]
        for measured in cluster.nodes:
            self._api.send("POST", "/api/v1/nodes", manifests.node(measured.node))
        self.restore()

    def restore(self) -> None:
        """Puts every pod back where it began."""
        wanted = {each.pod.name: each for each in self._start.pods}
        with self._lock:
            present, self._pods = self._pods, dict(wanted)
        for name in present.keys() - wanted:
            self._remove(present[name])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._start_pod, (wanted[name] for name in wanted.keys() - present)))

    def publish(self) -> None:
        """Publishes fresh readings of the nodes, and deletes trimtab's records of earlier runs."""
        self._delete(f"{_METRICS}/nodes")
        for measured in self.cluster.nodes:
            self._api.create(manifests.node_metrics(measured))
        for name in ("trimtab-rebalance", "trimtab-ledger"):
            self._delete(f"/api/v1/namespaces/kube-system/configmaps/{name}")

    def evict(self, candidate: EvictionCandidate) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": candidate.pod.name},
        }
        self._api.send("POST", f"{_path(candidate)}/eviction", eviction)

    def landings(self, count: int) -> list[Landing]:
        """Waits until `count` replacements were scheduled since the last call, and gives them."""
        deadline = time.monotonic() + 120
        while len(self._landings) < count:
            if time.monotonic() > deadline:
                raise FleetError(f"not scheduled: {sorted(self._replaces)}")
            time.sleep(0.01)
        with self._lock:
            found, self._landings = self._landings, []
        return found

    def _start_pod(self, candidate: EvictionCandidate) -> None:
        self._create(candidate)
        self._run(candidate)

    def _create(self, candidate: EvictionCandidate) -> None:
        manifest = manifests.pod(candidate, self._uids[candidate.pod.labels["app"]])
        created = self._api.send(
            "POST", f"/api/v1/namespaces/{candidate.pod.namespace}/pods", manifest
        )
        self._uids[candidate.pod.name] = created["metadata"]["uid"]

    def _run(self, candidate: EvictionCandidate) -> None:
        self._api.create(manifests.pod_metrics(candidate))
        self._api.patch(f"{_path(candidate)}/status", {"status": manifests.running()})

    def _remove(self, candidate: EvictionCandidate) -> None:
        self._delete(_path(candidate))
        self._delete(f"{_METRICS}/namespaces/{candidate.pod.namespace}/pods/{candidate.pod.name}")

    def _delete(self, path: str) -> None:
        response = self._api.client.delete(path, params={"gracePeriodSeconds": 0})
        if response.status_code != httpx.codes.NOT_FOUND:
            response.raise_for_status()

    def _watch(self) -> None:
        query = {"watch": "true", "resourceVersion": 0, "timeoutSeconds": 86400}
        with (
            contextlib.suppress(httpx.TransportError),  # the server is stopped at the end
            self._api.client.stream("GET", "/api/v1/pods", params=query, timeout=None) as stream,
        ):
            for line in stream.iter_lines():
                event = json.loads(line)
                metadata = event["object"]["metadata"]
                with self._lock:
                    candidate = self._pods.get(metadata["name"])
                    if candidate and metadata["uid"] == self._uids.get(candidate.pod.name):
                        self._react(candidate, event["object"], event["type"])

    def _react(self, candidate: EvictionCandidate, item: Json, change: str) -> None:
        """Replaces an evicted pod, and deletes it once the scheduler has tried the new one."""
        node = item["spec"].get("nodeName")
        if change == "DELETED" or "deletionTimestamp" in item["metadata"]:
            del self._pods[candidate.pod.name], self._uids[candidate.pod.name]
            name = f"{candidate.pod.labels['app']}-r{next(self._serial)}"
            self._pods[name], self._replaces[name] = (
                changed(candidate, name=name, node=""),
                candidate,
            )
            self._create(self._pods[name])
        elif node and not candidate.pod.node:
            old = self._replaces.pop(candidate.pod.name)
            self._pods[candidate.pod.name] = changed(candidate, node=node)
            self._remove(old)
            self._run(candidate)
            self._landings.append(Landing(old, node))
        elif not node and item["status"].get("conditions"):
            self._remove(self._replaces[candidate.pod.name])


def _path(candidate: EvictionCandidate) -> str:
    return f"/api/v1/namespaces/{candidate.pod.namespace}/pods/{candidate.pod.name}"
