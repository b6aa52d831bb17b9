"""Defines readings of current usage, in cores, bytes and Unix milliseconds. None is unknown."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.times import MINUTE

# metrics-server scrapes once a minute by default, so this allows for one missed scrape.
EXPIRY = 3 * MINUTE


KubeletRoute = Literal["auto", "proxy", "direct"]
LiveSource = Literal["metrics-api", "kubelets"]


class Reading(Struct, frozen=True, gc=False):
    """Holds CPU and memory as the node measured them at `time`. Polls may repeat a reading."""

    time: int
    cpu: float | None = None
    memory: float | None = None  # the working set
    cpu_seconds: float | None = None  # since it started; only a kubelet gives this

    def __getitem__(self, resource: Resource) -> float | None:
        return self.cpu if resource == "cpu" else self.memory


class Disk(Struct, frozen=True, gc=False):
    """Describes a filesystem, or the part of one that a pod, container or volume uses."""

    time: int | None = None
    used_bytes: int | None = None
    available_bytes: int | None = None
    capacity_bytes: int | None = None
    inodes_used: int | None = None
    inodes_free: int | None = None
    inodes: int | None = None


class ContainerSample(Struct, frozen=True):
    name: str
    usage: Reading | None = None
    started: int | None = None
    rootfs: Disk | None = None  # its writable layer
    logs: Disk | None = None


class PodSample(Struct, frozen=True):
    """Holds a pod's readings. Only a kubelet gives the `uid`, disks and start times."""

    namespace: str
    name: str
    containers: tuple[ContainerSample, ...] = ()
    uid: str | None = None
    ephemeral: Disk | None = None  # writable layers, logs and emptyDir volumes together
    volumes: Mapping[str, Disk] = {}


class NodeSample(Struct, frozen=True):
    """Holds what one kubelet's summary says about its node and pods."""

    name: str
    usage: Reading | None = None
    system: tuple[ContainerSample, ...] = ()  # usually kubelet, runtime and pods
    pods: tuple[PodSample, ...] = ()
    fs: Disk | None = None
    image_fs: Disk | None = None
    container_fs: Disk | None = None  # where the writable layers are, if the kubelet says


class Kubelet(Struct, frozen=True):
    """Holds what is needed to select a node and to reach its kubelet."""

    name: str
    uid: str = ""
    labels: Mapping[str, str] = {}
    address: str | None = None
    port: int = 10250
    ready: bool = True


class KubeletReplies(Struct, frozen=True):
    """The result of polling kubelets: samples in `nodes`, and errors by node in `failures`."""

    time: int
    nodes: tuple[NodeSample, ...] = ()
    failures: Mapping[str, str] = {}


class ObjectIdentity(NamedTuple):
    """Tells a node or pod apart from an earlier one of the same name."""

    uid: str
    created: int = 0


class LiveUsage(Struct, frozen=True):
    """Holds smoothed cores and bytes as of `time`. Both are None once that reading is `stale`."""

    cpu: float | None
    memory: int | None
    time: datetime
    stale: bool


def whole_pod(pod: PodSample, running: Sequence[str]) -> Reading | None:
    """Sums the usage of a pod's `running` containers. Returns None if any has no reading."""
    found = {each.name: each.usage for each in pod.containers if each.usage}
    if not found or not found.keys() >= set(running):
        return None
    parts = [found[name] for name in running or found]  # a kubelet may still list one that ended

    def total(resource: Resource) -> float | None:
        amounts = [amount for each in parts if (amount := each[resource]) is not None]
        return sum(amounts) if len(amounts) == len(parts) else None

    return Reading(max(each.time for each in parts), *map(total, RESOURCES))
