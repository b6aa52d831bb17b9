"""The fleet as Prometheus series."""

from itertools import groupby

import numpy as np

from .blocks import STALE, Tsdb
from .common import LATEST_SAMPLE_MS, Floats, Ints, Labels
from .model import NODE_BYTES, NODE_CORES, Node, Pod, Workload, image
from .simulator import Simulator

STATE_TARGET = {
    "container": "kube-state-metrics",
    "endpoint": "http",
    "instance": "10.244.0.9:8080",
    "job": "kube-state-metrics",
    "service": "kube-prometheus-stack-kube-state-metrics",
}
UNITS = {"cpu": "core", "memory": "byte"}


def owned_by(kind: str, name: str) -> Labels:
    return {"owner_kind": kind, "owner_name": name, "owner_is_controller": "true"}


def cadvisor_target(node: Node) -> Labels:
    return {
        "endpoint": "https-metrics",
        "instance": f"{node.address}:10250",
        "job": "kubelet",
        "metrics_path": "/metrics/cadvisor",
        "node": node.name,
        "service": "kube-prometheus-stack-kubelet",
    }


class Recorder:
    """Writes what cAdvisor and kube-state-metrics would have reported."""

    def __init__(self, tsdb: Tsdb, sim: Simulator) -> None:
        self.tsdb, self.sim = tsdb, sim

    def scraped(
        self,
        name: str,
        labels: Labels,
        born: int,
        gone: int,
        value: float | Floats,
        delay: int = 7_321,
    ) -> None:
        """A series on the scrape clock, closed by a staleness marker when it ends early."""
        values = np.append(np.broadcast_to(value, gone - born).repeat(self.sim.per_tick), STALE)
        times = self.sim.scrapes(born, gone + 1, delay)
        self.tsdb.add(name, labels, times[: len(values)], values)

    def cluster(self) -> None:
        ticks = self.sim.ticks
        self.scraped(
            "prometheus_tsdb_head_series", {"job": "prometheus"}, 0, ticks, 40 * self.sim.size
        )
        for node in self.sim.nodes:
            self.scraped("machine_cpu_cores", cadvisor_target(node), 0, ticks, NODE_CORES)
            self.scraped("machine_memory_bytes", cadvisor_target(node), 0, ticks, NODE_BYTES)
            for resource, amount in (("cpu", NODE_CORES), ("memory", NODE_BYTES)):
                labels = {"node": node.name, "resource": resource, "unit": UNITS[resource]}
                self.scraped(
                    "kube_node_status_allocatable", STATE_TARGET | labels, 0, ticks, amount
                )

    def workload(self, workload: Workload) -> None:
        base = (
            STATE_TARGET
            | {"namespace": workload.namespace}
            | owned_by(workload.kind, workload.name)
        )
        series = {
            "ReplicaSet": ("kube_replicaset_owner", "replicaset"),
            "Job": ("kube_job_owner", "job_name"),
        }
        for owner in workload.owners:
            if owner.kind in series:
                name, label = series[owner.kind]
                self.scraped(name, base | {label: owner.name}, owner.born, owner.gone, 1)
        for pod in workload.pods:
            self._pod_state(workload, pod)
            self._pod_usage(workload, pod)

    def _pod_state(self, workload: Workload, pod: Pod) -> None:
        base = STATE_TARGET | {"namespace": workload.namespace, "pod": pod.name, "uid": pod.uid}

        def add(name: str, labels: Labels, value: float | Floats = 1) -> None:
            self.scraped(name, base | labels, pod.born, pod.gone, value)

        ticks = np.arange(pod.born, pod.gone)
        running = (ticks < pod.stopped).astype(np.float64)
        node = {"node": pod.node.name}
        add("kube_pod_owner", owned_by(pod.owner.kind, pod.owner.name))
        add(
            "kube_pod_info",
            node | {"created_by_kind": pod.owner.kind, "created_by_name": pod.owner.name},
        )
        add("kube_pod_status_phase", {"phase": "Running"}, running)
        add("kube_pod_status_phase", {"phase": "Succeeded"}, 1 - running)
        for phase in ("Pending", "Failed", "Unknown"):
            add("kube_pod_status_phase", {"phase": phase}, 0)
        for usage in pod.usage:
            container = usage.container
            named = {"container": container.name}
            for kind, amounts in (("requests", container.requests), ("limits", container.limits)):
                for resource, amount in amounts.items():
                    labels = named | node | {"resource": resource, "unit": UNITS[resource]}
                    add(f"kube_pod_container_resource_{kind}", labels, amount)
            ends = [run.gone for run in usage.runs if run.reason]
            restarts = np.searchsorted(ends, ticks, "right").astype(np.float64)
            add("kube_pod_container_status_restarts_total", named, restarts)
            if reason := usage.runs[0].reason:
                name = "kube_pod_container_status_last_terminated_reason"
                self.scraped(name, base | named | {"reason": reason}, ends[0], pod.gone, 1)

    def _pod_usage(self, workload: Workload, pod: Pod) -> None:
        base = cadvisor_target(pod.node) | {"namespace": workload.namespace, "pod": pod.name}
        cgroup = f"/kubepods.slice/kubepods-pod{pod.uid.replace('-', '_')}.slice"

        def add(labels: Labels, times: Ints, counter: Floats, memory: Floats) -> None:
            self.tsdb.add(
                "container_cpu_usage_seconds_total",
                base | labels | {"cpu": "total"},
                times,
                counter,
            )
            self.tsdb.add("container_memory_working_set_bytes", base | labels, times, memory)

        def add_starts(labels: Labels, born: int, gone: int, started: int | Ints) -> None:
            """Unlike usage, a start time has the scrape's own timestamps."""
            name, delay = "container_start_time_seconds", pod.node.scrape_offset + LATEST_SAMPLE_MS
            self.scraped(name, base | labels, born, gone, started / 1000, delay)

        def scope(container_id: str) -> Labels:
            return {"id": f"{cgroup}/cri-containerd-{container_id}.scope", "name": container_id}

        for usage in pod.usage:
            named = {"container": usage.container.name, "image": image(workload, usage.container)}
            for container_id, group in groupby(usage.runs, lambda run: run.container_id):
                runs = list(group)
                span = usage.samples(runs[0].born, runs[-1].gone)
                labels, times = named | scope(container_id), usage.times[span]
                add(labels, times, usage.counter[span], usage.memory[span])
                started = np.repeat([r.started for r in runs], [r.gone - r.born for r in runs])
                add_starts(labels, runs[0].born, runs[-1].gone, started)
                if "cpu" in usage.container.limits:
                    for name, counter in (("", usage.periods), ("throttled_", usage.throttled)):
                        metric = f"container_cpu_cfs_{name}periods_total"
                        self.tsdb.add(metric, base | labels, times, counter[span])
        # Two rows without a container label: the whole pod's cgroup and its sandbox.
        times = self.sim.cadvisor_times(pod)
        seconds = np.diff(times, prepend=times[0] - 20_000) / 1000
        cores = np.sum([usage.cores for usage in pod.usage], axis=0)
        sandbox = np.full(len(times), 512.0 * 1024)
        memory = sandbox + np.sum([usage.memory for usage in pod.usage], axis=0)
        add({"id": cgroup}, times, np.cumsum(cores * seconds).round(6), memory)
        pause = scope(self.sim.rng.bytes(32).hex()) | {"image": "images.example/pause:3.10"}
        add(pause, self.sim.cadvisor_times(pod), np.full(len(times), 0.021), sandbox)
        for labels in ({"id": cgroup}, pause):
            add_starts(labels, pod.born, pod.stopped, pod.usage[0].runs[0].started)
