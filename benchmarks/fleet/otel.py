"""The fleet as the series of OpenTelemetry's kubeletstats and k8s_cluster receivers.

Names are those of Prometheus' default translation, with underscores and suffixes, and every
resource attribute is promoted to a label. Only metrics that the receivers enable by default appear.
"""

import numpy as np

from .blocks import Tsdb
from .common import Floats, Labels
from .model import Pod, Usage, Workload, image
from .simulator import Simulator

_COLLECTION_DELAY_MS = 7_321
_RUNNING, _SUCCEEDED = 2, 3  # values of k8s.pod.phase
_SUFFIXES = {"cpu": "", "memory": "_bytes"}


class OtelRecorder:
    """Writes what the two receivers would have sent. Pushed series get no staleness markers."""

    def __init__(self, tsdb: Tsdb, sim: Simulator) -> None:
        self.tsdb, self.sim = tsdb, sim

    def cluster(self) -> None:
        for node in self.sim.nodes:
            labels = {"k8s_node_name": node.name}
            self._collected("k8s_node_condition_ready", labels, 0, self.sim.ticks, 1)

    def workload(self, workload: Workload) -> None:
        for pod in workload.pods:
            labels = {
                "k8s_namespace_name": workload.namespace,
                "k8s_pod_name": pod.name,
                "k8s_pod_uid": pod.uid,
            }
            self._kubelet_stats(pod, labels)
            labels |= {"k8s_node_name": pod.node.name}  # only k8s_cluster gives the node
            phase = np.where(np.arange(pod.born, pod.gone) < pod.stopped, _RUNNING, _SUCCEEDED)
            self._collected("k8s_pod_phase", labels, pod.born, pod.gone, phase.astype(np.float64))
            for usage in pod.usage:
                self._container_state(workload, pod, usage, labels)

    def _kubelet_stats(self, pod: Pod, labels: Labels) -> None:
        """A container keeps one series through its restarts, as no label has its ID."""
        for usage in pod.usage:
            named = labels | {"k8s_container_name": usage.container.name}
            self.tsdb.add("container_cpu_time_seconds_total", named, usage.times, usage.counter)
            self.tsdb.add("container_memory_working_set_bytes", named, usage.times, usage.memory)
        times = self.sim.cadvisor_times(pod)
        seconds = np.diff(times, prepend=times[0] - 20_000) / 1000
        cores = np.sum([usage.cores for usage in pod.usage], axis=0)
        memory = np.sum([usage.memory for usage in pod.usage], axis=0) + 512.0 * 1024
        counter = np.cumsum(cores * seconds).round(6)
        self.tsdb.add("k8s_pod_cpu_time_seconds_total", labels, times, counter)
        self.tsdb.add("k8s_pod_memory_working_set_bytes", labels, times, memory)
        # `Recorder` makes these draws for the sandbox. With them, a seed gives the same usage here.
        self.sim.rng.bytes(32)
        self.sim.cadvisor_times(pod)

    def _container_state(self, workload: Workload, pod: Pod, usage: Usage, labels: Labels) -> None:
        """Each run of a container has series of its own, as they carry its ID."""
        container = usage.container
        name, _, tag = image(workload, container).rpartition(":")
        named = labels | {
            "k8s_container_name": container.name,
            "container_image_name": name,
            "container_image_tag": tag,
        }
        starts = {run.container_id: run.born for run in reversed(usage.runs)}
        ends = [run.gone for run in usage.runs if run.reason]
        for container_id, born in starts.items():
            gone = min((each for each in starts.values() if each > born), default=pod.gone)
            own = named | {"container_id": container_id}
            restarts = np.searchsorted(ends, np.arange(born, gone), "right").astype(np.float64)
            self._collected("k8s_container_restarts", own, born, gone, restarts)
            for side, amounts in (("request", container.requests), ("limit", container.limits)):
                for resource, amount in amounts.items():
                    metric = f"k8s_container_{resource}_{side}{_SUFFIXES[resource]}"
                    self._collected(metric, own, born, gone, amount)

    def _collected(
        self, name: str, labels: Labels, born: int, gone: int, value: float | Floats
    ) -> None:
        values = np.full(gone - born, value, np.float64).repeat(self.sim.per_tick)
        self.tsdb.add(name, labels, self.sim.scrapes(born, gone, _COLLECTION_DELAY_MS), values)
