"""Defines what a gate measured and its verdict. A GateSummary is also what `--save` writes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypeVar

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import MI, Amounts, Resource, describe, label, round_down
from trimtab.base.results import ShortRepr

SUMMARY_VERSION = 1
PERCENTILES = (50, 90, 99, 100)

# By [[NAMESPACE/]WORKLOAD/]CONTAINER, or by `total_key` of that. 0 is no limit, and None leaves
# the limit to a less specific key.
UsageBudgets = Mapping[str, Amounts]
Kind = Literal["container", "system", "process"]
Verdict = Literal["passed", "failed", "incomplete", "skipped"]
Figure = int | float  # bytes stay whole, and exact

TOTAL_SUFFIX = " total"
T = TypeVar("T")


def total_key(key: str) -> str:
    """Returns the key under which UsageBudgets holds a budget's limits on the sum of replicas."""
    return key + TOTAL_SUFFIX


def nearest_rank(ordered: Sequence[T], percentile: int) -> T:
    return ordered[-(-len(ordered) * percentile // 100) - 1]


class Percentiles(Struct, frozen=True):
    """Holds the percentiles of one container's CPU or memory over a run."""

    samples: int | None  # clusterloader2's summaries do not say
    p50: Figure
    p90: Figure
    p99: Figure
    p100: Figure

    def __post_init__(self) -> None:
        if not 0 <= self.p50 <= self.p90 <= self.p99 <= self.p100 <= 2**64:
            raise ValueError("percentiles are out of range or out of order")

    def __getitem__(self, percentile: int) -> float:
        figure: float = getattr(self, f"p{percentile}")
        return figure


class UsageAtRequest(Struct, frozen=True):
    """Holds a reading, and the request that its container had at that time."""

    used: float
    request: float


class Measured(Struct, frozen=True):
    """Holds the usage of a container, a node's system container or a kubemark process."""

    kind: Kind
    namespace: str
    pod: str  # the node's name, for a system container
    container: str
    cpu: Percentiles | None
    memory: Percentiles | None
    workload: str = ""  # its name; empty outside pods, and in summaries that did not record it
    requests: Amounts | None = None  # at the end of the run; None if the pod was not read
    # For each request that changed during the run, the 99th percentile of usage over request.
    resized: Mapping[Resource, UsageAtRequest] = {}

    def __getitem__(self, resource: Resource) -> Percentiles | None:
        return self.cpu if resource == "cpu" else self.memory

    @property
    def name(self) -> str:
        return f"{self.pod}/{self.container}"

    def at_request(self, resource: Resource) -> UsageAtRequest | None:
        """Returns the usage to hold to the container's request, or None if either is unknown."""
        request, figures = (self.requests or Amounts())[resource], self[resource]
        unchanged = UsageAtRequest(figures.p99, request) if figures and request else None
        return self.resized.get(resource, unchanged)

    @property
    def budget_names(self) -> tuple[str, ...]:
        """Lists the names that select this container in a constraints file, the usual first."""
        if self.kind != "process":
            return (self.container,)
        return ("etcd",) if self.pod == "etcd" else (self.container, f"kube-{self.container}")


class WorkloadTotal(Struct, frozen=True):
    """Holds the percentiles of a container's usage, summed over its replicas in each round."""

    namespace: str
    workload: str
    container: str
    replicas: int  # the most that one round measured
    cpu: Percentiles | None
    memory: Percentiles | None

    def __getitem__(self, resource: Resource) -> Percentiles | None:
        return self.cpu if resource == "cpu" else self.memory


class Interruption(Struct, frozen=True):
    """Records an OOM kill, an eviction or other restarts of a container during the run.

    The container may have no readings. An eviction is recorded for each container of its pod.
    """

    kind: Literal["oom-kill", "eviction", "restart"]
    namespace: str
    workload: str
    pod: str
    container: str
    time: datetime | None
    message: str  # completes "container POD/NAME ...", as in "was OOM-killed at its limit of 64Mi"
    count: int = 1
    fails: bool = False  # set by the verdict, for a kill or an eviction of a checked container

    @property
    def name(self) -> str:
        return f"{self.pod}/{self.container}"


class LimitCheck(Struct, frozen=True):
    """Compares one 99th percentile with the limit that a budget, a request or the baseline sets."""

    against: Literal["budget", "total", "request", "baseline"]
    namespace: str
    name: str
    resource: Resource
    used: float
    limit: float
    violation: str | None  # the message, if `used` is over `limit`
    key: str = ""  # WORKLOAD/CONTAINER, which unlike `name` is the same in the next run
    before: float | None = None  # the baseline's 99th percentile

    def describe(self, name: str) -> str:
        """Puts the comparison into a sentence about `name`, in millicores or MiB."""
        resource = self.resource
        used, limit = describe(resource, self.used), describe(resource, self.limit)
        over = self.used > self.limit
        if resource == "memory" and self.limit < MI:  # as when its unit was forgotten
            limit = f"{self.limit:,.0f} bytes"
        elif over and used == limit:
            limit = describe(resource, round_down(resource, self.limit))
        bound = f"its {'total budget' if self.against == 'total' else self.against} of {limit}"
        comparison = f"{'over' if over else 'within'} {bound}"
        if self.before is not None:
            change = "up from" if over else "against"
            comparison = f"{change} {describe(resource, self.before)} in the baseline"
        return f"{name} is using {used} of {label(resource)}, {comparison}"


class GateSummary(ShortRepr, frozen=True, kw_only=True):
    """Holds the measurements and verdict of one run. CPU is in cores and memory in bytes."""

    version: int = SUMMARY_VERSION
    verdict: Verdict = "incomplete"
    start: datetime | None = None
    end: datetime | None = None
    node_count: int | None = None
    command_status: int | None = None
    containers: tuple[Measured, ...]
    totals: tuple[WorkloadTotal, ...] = ()
    interruptions: tuple[Interruption, ...] = ()
    pods_watched: bool = False  # if not, `interruptions` may lack some, and a note says why
    comparisons: tuple[LimitCheck, ...] = ()
    unreached: Mapping[str, str] = {}  # why each of these nodes could not be sampled
    gaps: tuple[Note, ...] = ()  # what could not be measured or checked
    notes: tuple[Note, ...] = ()

    @property
    def violations(self) -> list[str]:
        kills = [f"container {e.name} {e.message}" for e in self.interruptions if e.fails]
        return [*(each.violation for each in self.comparisons if each.violation), *kills]
