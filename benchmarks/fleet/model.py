"""What a simulated fleet is made of.

Time is counted in ticks of one minute from the start of the history; spans are [born, gone).
"""

from dataclasses import dataclass, field

from .common import Floats, Ints, Labels

NODE_CORES, NODE_BYTES = 64, 256 * 2**30


@dataclass
class Node:
    name: str
    address: str
    scrape_offset: int


@dataclass
class Container:
    name: str
    cpu: Floats
    memory: Floats
    requests: dict[str, float]
    limits: dict[str, float]
    startup_cores: float
    leaks: bool


@dataclass
class Run:
    """One life of a container between restarts; `reason` says how it ended, if it did."""

    born: int
    gone: int
    container_id: str
    reason: str | None
    started: int  # in Unix milliseconds


@dataclass
class Usage:
    """One container in one pod. The arrays have each scrape from the pod's first tick on."""

    container: Container
    runs: list[Run]
    times: Ints
    cores: Floats
    counter: Floats
    memory: Floats
    periods: Floats  # the scheduler's two counters, which matter only under a CPU limit
    throttled: Floats
    per_tick: int  # scrapes

    def samples(self, born: int, gone: int) -> slice:
        """Returns the part of the arrays that lies between these ticks."""
        first = self.runs[0].born
        return slice((born - first) * self.per_tick, (gone - first) * self.per_tick)


@dataclass
class Owner:
    """A ReplicaSet or a Job, or the workload itself where it owns its pods directly."""

    kind: str
    name: str
    born: int
    gone: int
    labels: Labels = field(default_factory=dict)
    uid: str = ""


@dataclass
class Pod:
    name: str
    uid: str
    node: Node
    owner: Owner
    born: int
    stopped: int
    gone: int
    slot: int  # which of the replicas it is
    usage: list[Usage] = field(default_factory=list)


@dataclass
class Workload:
    namespace: str
    kind: str
    name: str
    containers: list[Container]
    hpa: bool = False
    period: int = 0
    led: bool = False  # its first replica does nearly all of the first container's work
    owners: list[Owner] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)


def image(workload: Workload, container: Container) -> str:
    return f"images.example/{workload.namespace}/{container.name}:1.0"
