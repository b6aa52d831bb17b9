"""Decodes a kubelet's /stats/summary, and corrects the CPU rates of new containers in it."""

from collections import OrderedDict
from collections.abc import Iterable
from datetime import datetime

from msgspec import field, structs

from trimtab.base.times import MINUTE, SECOND
from trimtab.k8s.wire.schema import Fields, millis
from trimtab.usage.live.model import ContainerSample, Disk, NodeSample, PodSample, Reading

_NANO = 1e9


class _Cpu(Fields):
    time: datetime | None = None
    usage_nano_cores: int | None = None
    usage_core_nano_seconds: int | None = None


class _Memory(Fields):
    time: datetime | None = None
    working_set_bytes: int | None = None


class _Fs(Fields):
    name: str = ""  # of a volume
    time: datetime | None = None
    used_bytes: int | None = None
    available_bytes: int | None = None
    capacity_bytes: int | None = None
    inodes_used: int | None = None
    inodes_free: int | None = None
    inodes: int | None = None


class _Measured(Fields):
    start_time: datetime | None = None
    cpu: _Cpu | None = None
    memory: _Memory | None = None


class _Container(_Measured):
    name: str = ""
    rootfs: _Fs | None = None
    logs: _Fs | None = None


class _PodRef(Fields):
    name: str = ""
    namespace: str = ""
    uid: str | None = None


class _Pod(Fields):
    pod_ref: _PodRef = field(default_factory=_PodRef)
    containers: list[_Container] | None = None
    ephemeral: _Fs | None = field(default=None, name="ephemeral-storage")
    volume: list[_Fs] | None = None


class _Runtime(Fields):
    image_fs: _Fs | None = None
    container_fs: _Fs | None = None


class _Node(_Measured):
    node_name: str = ""
    system_containers: list[_Container] | None = None
    fs: _Fs | None = None
    runtime: _Runtime | None = None


class Summary(Fields):
    node: _Node
    pods: list[_Pod] | None = None


def node_sample(name: str, summary: Summary, expiry: int) -> NodeSample:
    """Builds a NodeSample, without container readings over `expiry` older than the node's."""
    node, runtime = summary.node, summary.node.runtime or _Runtime()
    usage = _reading(node, 0)
    oldest = usage.time - expiry if usage else 0
    return NodeSample(
        name,
        usage,
        _containers(node.system_containers or (), oldest),
        tuple(_pod(each, oldest) for each in summary.pods or ()),
        _disk(node.fs),
        _disk(runtime.image_fs),
        _disk(runtime.container_fs),
    )


def _pod(pod: _Pod, oldest: int) -> PodSample:
    return PodSample(
        pod.pod_ref.namespace,
        pod.pod_ref.name,
        _containers(pod.containers or (), oldest),
        pod.pod_ref.uid,
        _disk(pod.ephemeral),
        {each.name: disk for each in pod.volume or () if (disk := _disk(each))},
    )


def _containers(listed: Iterable[_Container], oldest: int) -> tuple[ContainerSample, ...]:
    """Returns a sample for each container, of its later run if the kubelet lists two."""
    samples = (
        ContainerSample(
            c.name, _reading(c, oldest), millis(c.start_time), _disk(c.rootfs), _disk(c.logs)
        )
        for c in listed
    )
    return tuple({c.name: c for c in sorted(samples, key=lambda c: c.started or 0)}.values())


def _reading(measured: _Measured, oldest: int) -> Reading | None:
    cpu, memory = measured.cpu or _Cpu(), measured.memory or _Memory()
    time = millis(cpu.time or memory.time)
    # Nothing that runs has a working set of 0: it is what a kubelet writes when it has no figure.
    working_set = memory.working_set_bytes or None
    rate, total = cpu.usage_nano_cores, cpu.usage_core_nano_seconds or None
    if time is None or time < oldest or not (working_set or rate or total):
        return None
    return Reading(
        time, None if rate is None else rate / _NANO, working_set, total and total / _NANO
    )


def _disk(fs: _Fs | None) -> Disk | None:
    if fs is None:
        return None
    return Disk(
        millis(fs.time),
        fs.used_bytes,
        fs.available_bytes,
        fs.capacity_bytes,
        fs.inodes_used,
        fs.inodes_free,
        fs.inodes,
    )


_YOUNG = 30 * SECOND
_SHORTEST_RATE = 10 * SECOND  # a kubelet's own rates cover as long
_REMEMBERED = 2 * MINUTE


class YoungRates:
    """Computes the CPU rates of containers that just started from their CPU counters.

    Until cAdvisor has two samples of a container, the kubelet gives the runtime's rate since anyone
    last asked. That may be over milliseconds, where a 200m limit shows anything from 0 to 400m.
    """

    def __init__(self) -> None:
        # For each run of a container: when we first saw it, and its CPU seconds by time.
        self._runs: OrderedDict[tuple[object, ...], tuple[int, dict[int, float]]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._runs)

    def corrected(self, node: NodeSample, now: int) -> NodeSample:
        while self._runs and now - next(iter(self._runs.values()))[0] > _REMEMBERED:
            self._runs.popitem(last=False)
        pods = (
            structs.replace(p, containers=tuple(self._container(p, c, now) for c in p.containers))
            for p in node.pods
        )
        return structs.replace(node, pods=tuple(pods))

    def _container(self, pod: PodSample, container: ContainerSample, now: int) -> ContainerSample:
        usage, started = container.usage, container.started
        if usage is None or started is None or usage.time - started >= _YOUNG:
            return container
        run = pod.namespace, pod.name, container.name, started
        _, counts = self._runs.setdefault(run, (now, {started: 0.0}))
        seconds = usage.cpu_seconds
        since = max((time for time in counts if usage.time - time >= _SHORTEST_RATE), default=None)
        if seconds is not None:
            counts.setdefault(usage.time, seconds)
        if seconds is None or since is None or seconds < counts[since]:
            # Drop the counter too: times are whole seconds, so a rate from it would be wrong.
            usage = structs.replace(usage, cpu=None, cpu_seconds=None)
        else:
            rate = (seconds - counts[since]) * SECOND / (usage.time - since)
            usage = structs.replace(usage, cpu=rate)
        return structs.replace(container, usage=usage)
