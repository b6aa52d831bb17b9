"""Pressure on a node's image filesystem: the settings, what is read, and the report."""

from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.times import MINUTE
from trimtab.cluster.guard.plan import Outcome, Ref
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import Pod

PRESSURE_VERSION = 1

Measure = Literal["bytes", "inodes"]
MEASURES: tuple[Measure, ...] = ("bytes", "inodes")  # in the order in which they are relieved
Verdict = Literal["pressure", "ok", "exempt", "disabled", "stale", "unknown"]


class Threshold(NamedTuple):
    amount: Fraction
    relative: bool = False  # a share of the filesystem

    def of(self, total: int) -> Fraction:
        return self.amount * total if self.relative else self.amount


class Limits(NamedTuple):
    """One measure's thresholds."""

    min_free: Threshold | None
    min_use: Threshold | None
    reclaimed: Threshold | None


class Settings(Struct, frozen=True, kw_only=True):
    """For one node. Each is named after its flag, if it has one."""

    enabled: bool = True
    dry_run: bool = False
    min_free: Threshold | None = None
    min_inodes_free: Threshold | None = None
    min_pod_use: Threshold | None = None
    min_pod_inodes: Threshold | None = None
    reclaimed_use: Threshold | None = None
    reclaimed_inodes: Threshold | None = None
    min_disk: int | None = None
    grace_period: int | None = None  # seconds
    top: int = 1
    hold: int = 5 * MINUTE
    max_age: int = 2 * MINUTE
    skip_label: frozenset[str] = frozenset()
    skip_annotation: frozenset[str] = frozenset()

    def limits(self, measure: Measure) -> Limits:
        if measure == "bytes":
            return Limits(self.min_free, self.min_pod_use, self.reclaimed_use)
        return Limits(self.min_inodes_free, self.min_pod_inodes, self.reclaimed_inodes)


class NodeWithMarks(Node, frozen=True, kw_only=True):
    """A node with the fields that `pressure` writes to, exactly as the API server gave them."""

    annotations: Mapping[str, str] = {}
    written_taints: tuple[dict[str, Any], ...] = ()
    conditions: tuple[dict[str, Any], ...] = ()

    @property
    def ref(self) -> Ref:
        return Ref("v1", "Node", "nodes", "", self.name, self.uid)


class DiskUser(Pod, frozen=True, kw_only=True):
    """A pod with what decides whether it is evicted to free its node's disk."""

    annotations: Mapping[str, str] = {}  # all of them, since --skip-annotation may name any
    grace_period: int = 0  # seconds
    last_start: int | None = None  # when the last of its running containers started
    host_paths: tuple[str, ...] = ()  # those that it may write to

    @property
    def stays(self) -> bool:
        return self.active and not self.terminating


class Stop(NamedTuple):
    """A kubelet began to stop a container of this pod."""

    node: str
    uid: str
    time: int


class Gauge(Struct, frozen=True, kw_only=True):
    """The filesystem, by one measure."""

    free: int | None = None
    total: int | None = None
    min_free: int | None = None
    shortfall: int | None = None  # None: not judged
    growth: float | None = None  # a second
    seconds_to_full: int | None = None


class Use(Struct, frozen=True):
    """A pod's writable layers, by one measure."""

    used: int | None = None
    growth: float | None = None  # a second


class PodDisk(Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    uid: str
    time: datetime | None = None  # of its oldest figure
    bytes: Use = Use()
    inodes: Use = Use()
    host_paths: tuple[str, ...] = ()
    spared: Note | None = None

    def __getitem__(self, measure: Measure) -> Use:
        return self.bytes if measure == "bytes" else self.inodes


class Breakdown(Struct, frozen=True, kw_only=True):
    """What takes up a filesystem under pressure."""

    measure: Measure
    used: int
    pods: int
    evictable: int
    images: int | None
    logs_and_volumes: int | None
    unexplained: int


class Eviction(Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    uid: str
    node: str
    reason: str
    measure: Measure
    used: int
    capacity: int
    priority: bool  # it is reclaimed, and over the threshold for that
    grace_period_seconds: int | None = None
    outcome: Outcome = Outcome.READY
    message: str = ""

    @property
    def was_sent(self) -> bool:
        return self.outcome in (Outcome.DONE, Outcome.UNKNOWN)


class NodeDisk(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    time: datetime | None = None  # of its figures
    bytes: Gauge = Gauge()
    inodes: Gauge = Gauge()
    tainted: bool = False
    usage: Breakdown | None = None
    pods: tuple[PodDisk, ...] = ()
    notes: tuple[Note, ...] = ()

    def __getitem__(self, measure: Measure) -> Gauge:
        return self.bytes if measure == "bytes" else self.inodes


class Pressure(Struct, frozen=True, kw_only=True):
    """The result of `pressure`. Its JSON is the `-o json` output."""

    version: int = PRESSURE_VERSION
    time: datetime
    applied: bool
    complete: bool
    notes: tuple[Note, ...] = ()
    nodes: tuple[NodeDisk, ...] = ()
    evictions: tuple[Eviction, ...] = ()


def spell(measure: Measure, amount: float) -> str:
    """For people: three digits of bytes, and a whole count of inodes."""
    if measure == "inodes":
        return f"{amount:,.0f}"
    for unit in ("B", "Ki", "Mi", "Gi"):
        if abs(amount) < 999.5:
            return f"{amount:.3g}{unit}"
        amount /= 1024
    return f"{amount:.3g}Ti"


def spell_out(measure: Measure, amount: float) -> str:
    return spell(measure, amount) + " inodes" * (measure == "inodes")
