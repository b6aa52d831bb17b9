"""Defines the settings of `pressure`, what it reads about nodes and pods, and its report."""

from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.times import MINUTE
from trimtab.cluster.guard.model import Outcome, Ref
from trimtab.k8s.evictions import Loss
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import Pod

PRESSURE_VERSION = 1

Measure = Literal["bytes", "inodes"]
MEASURES: tuple[Measure, ...] = ("bytes", "inodes")  # in the order in which they are relieved
Verdict = Literal["pressure", "ok", "exempt", "disabled", "stale", "unknown"]
Filesystem = Literal["image", "container"]  # the kubelet's imageFs and containerFs

# Under a default threshold, a pod causes a shortage only if it holds this much of the filesystem.
CAUSE_SHARE = Fraction(5, 100)


class Threshold(NamedTuple):
    amount: Fraction
    relative: bool = False  # the amount is a share of the filesystem, not bytes or inodes
    default: bool = False  # the user did not set it

    def of(self, total: int) -> Fraction:
        return self.amount * total if self.relative else self.amount


class MeasureThresholds(NamedTuple):
    """Groups the thresholds that apply to one measure, either bytes or inodes."""

    min_free: Threshold | None
    min_use: Threshold | None  # a pod that uses less is spared
    reclaimed: Threshold | None  # a `reclaimed_cores` pod that uses more is evicted first


class PressureSettings(Struct, frozen=True, kw_only=True):
    """Holds the settings for one node. Each field is named after its flag, if it has one."""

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
    allowed_losses: tuple[Loss, ...] = ()  # by --force and --delete-emptydir-data
    notes: tuple[Note, ...] = ()  # on what of an AdminQoSConfiguration is not carried out

    def is_default(self, measure: Measure) -> bool:
        threshold = self.thresholds(measure).min_free
        return bool(threshold and threshold.default)

    def thresholds(self, measure: Measure) -> MeasureThresholds:
        if measure == "bytes":
            return MeasureThresholds(self.min_free, self.min_pod_use, self.reclaimed_use)
        return MeasureThresholds(self.min_inodes_free, self.min_pod_inodes, self.reclaimed_inodes)


class NodeWithMarks(Node, frozen=True, kw_only=True):
    """A Node with the fields that `pressure` patches, exactly as the API server sent them."""

    annotations: Mapping[str, str] = {}
    written_taints: tuple[dict[str, Any], ...] = ()
    conditions: tuple[dict[str, Any], ...] = ()

    @property
    def ref(self) -> Ref:
        return Ref("v1", "Node", "nodes", "", self.name, self.uid)


class DiskUser(Pod, frozen=True, kw_only=True):
    """A Pod with the extra fields that decide whether it is evicted to free its node's disk."""

    annotations: Mapping[str, str] = {}  # all of them, since --skip-annotation may name any
    grace_period: int = 0  # seconds
    last_start: int | None = None  # when the last of its running containers started
    host_paths: tuple[str, ...] = ()  # those that it may write to

    @property
    def keeps_running(self) -> bool:
        return self.active and not self.terminating


class NodeImage(NamedTuple):
    """Describes an image that a Node's status lists."""

    size: int
    in_use: bool  # by a pod on that node


class ContainerStop(NamedTuple):
    """Records when a kubelet began to stop a container of the pod with this UID."""

    node: str
    uid: str
    time: int


class DiskGauge(Struct, frozen=True, kw_only=True):
    """Describes how full a filesystem is, in bytes or in inodes."""

    free: int | None = None
    total: int | None = None
    min_free: int | None = None
    shortfall: int | None = None  # how much must be freed to reach `min_free`; None if not judged
    reclaimable: int | None = None  # unused images, which count as free under a default threshold
    growth: float | None = None  # per second
    seconds_to_full: int | None = None


class LayerUsage(Struct, frozen=True):
    """Describes what a pod's writable layers use, in bytes or in inodes."""

    used: int | None = None
    growth: float | None = None  # per second
    logs_and_volumes: int | None = None  # if they are on the same filesystem

    @property
    def held(self) -> int:
        """Returns all that the pod is known to hold of the filesystem."""
        return (self.used or 0) + (self.logs_and_volumes or 0)


class PodDisk(Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    uid: str
    time: datetime | None = None  # when the oldest of its figures was measured
    bytes: LayerUsage = LayerUsage()
    inodes: LayerUsage = LayerUsage()
    host_paths: tuple[str, ...] = ()
    spared: Note | None = None  # why it may not be evicted

    def __getitem__(self, measure: Measure) -> LayerUsage:
        return self.bytes if measure == "bytes" else self.inodes


class DiskBreakdown(Struct, frozen=True, kw_only=True):
    """Splits the used space of a filesystem under pressure by what occupies it."""

    measure: Measure
    used: int
    pods: int
    evictable: int  # the part of `pods` that belongs to pods that may be evicted
    images: int | None
    logs_and_volumes: int | None
    unexplained: int


class DiskEviction(Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    uid: str
    node: str
    reason: str
    measure: Measure
    used: int
    capacity: int
    priority: bool  # it goes first, as a `reclaimed_cores` pod over its threshold
    grace_period_seconds: int | None = None
    outcome: Outcome = Outcome.READY
    message: str = ""

    @property
    def was_sent(self) -> bool:
        return self.outcome in (Outcome.DONE, Outcome.UNKNOWN)


class NodeDisk(Struct, frozen=True, kw_only=True):
    """Reports on one node's filesystem and the pods that write to it."""

    name: str
    verdict: Verdict
    filesystem: Filesystem = "image"
    time: datetime | None = None  # when its figures were measured
    bytes: DiskGauge = DiskGauge()
    inodes: DiskGauge = DiskGauge()
    tainted: bool = False
    usage: DiskBreakdown | None = None
    pods: tuple[PodDisk, ...] = ()
    notes: tuple[Note, ...] = ()

    def __getitem__(self, measure: Measure) -> DiskGauge:
        return self.bytes if measure == "bytes" else self.inodes


class Pressure(Struct, frozen=True, kw_only=True):
    """Holds the result of one round of `pressure`. Its JSON is the `-o json` output."""

    version: int = PRESSURE_VERSION
    time: datetime
    applied: bool
    complete: bool
    notes: tuple[Note, ...] = ()
    nodes: tuple[NodeDisk, ...] = ()
    evictions: tuple[DiskEviction, ...] = ()


def format_amount(measure: Measure, amount: float) -> str:
    """Formats bytes to three significant digits with a unit, or inodes as a whole number."""
    if measure == "inodes":
        return f"{amount:,.0f}"
    for unit in ("B", "Ki", "Mi", "Gi"):
        if abs(amount) < 999.5:
            return f"{amount:.3g}{unit}"
        amount /= 1024
    return f"{amount:.3g}Ti"


def format_with_unit(measure: Measure, amount: float) -> str:
    return format_amount(measure, amount) + " inodes" * (measure == "inodes")
