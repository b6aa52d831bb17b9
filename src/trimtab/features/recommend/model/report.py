"""Defines the result of `recommend`. These types are public, and their JSON is `-o json`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resources
from trimtab.base.results import ShortRepr
from trimtab.k8s.workloads import Role, Target
from trimtab.sizing.model import Conversion, Heap, TrackRecord, Usage

UNREAD_POLICY = "unread-policy"  # the code of a row's note, under which `apply` lowers nothing
REPORT_VERSION = 1
TUNED = "tuned"  # the setting that marks a report whose rows come from `autoscale tune`

# In order of urgency.
Status = Literal["oom-killed", "starved", "oversized", "undersized", "unset", "unknown", "ok"]


class WorkloadShare(Struct, frozen=True, kw_only=True):
    """What one workload adds to the report's totals and savings.

    Every row of the workload has the same figures, so a sum of rows counts each workload once.
    """

    current: Amounts  # what an average pod reserves now; None where the requests are not known
    recommended: Amounts  # what a pod would reserve
    pods: int | None  # how many pods the totals count; None leaves the workload out of them
    mean_pods: float | None = None  # how many `monthly` counts, where that is not `pods`
    monthly: float | None = None  # the saving of all its pods, not rounded
    prices: Amounts | None = None  # of a core-hour and a GiB-hour, if a price list was given


class Recommendation(Struct, frozen=True, kw_only=True):
    """The current and recommended resources of one container of one workload."""

    namespace: str
    kind: str
    workload: str
    container: str
    api_version: str | None
    uid: str | None
    role: Role
    position: int  # among the pod's containers, init containers and sidecars first
    status: Status
    replicas: int | None  # how many pods it should have now
    coverage: float | None  # the share of the window that has samples
    provisional: bool  # the evidence does not allow the full cut; a note says what is missing
    declared: Resources  # as the template has it
    current: Resources  # what a new pod gets: `declared` with Kubernetes' defaults
    usage: Usage
    estimate: Amounts  # the strategy's own figure, before floors, bounds and rounding
    recommended: Resources  # equal to `current` where nothing should change
    target: Target | None  # the object to patch; None where a note says what to change instead
    notes: tuple[Note, ...]
    conversions: tuple[Conversion, ...] = ()  # HPA changes to make before applying `recommended`
    cluster: str | None = None  # a member's name, in a report of several clusters
    heap: Heap | None = None  # of a JVM, Go or Node.js container
    helm_release: str | None = None  # the release that Helm installed the workload with
    group: str | None = None  # the name of its group; None if it has no value for `group_by`
    share: WorkloadShare | None = None  # None if the report was saved without it
    # As KEY=VALUE,KEY=VALUE: the workload's, over its pod template's, over its Namespace's.
    labels: str | None = None
    track_record: TrackRecord | None = None  # None if its history was not read, or not saved


class Totals(Struct, frozen=True):
    """Requests summed over every replica."""

    current: Amounts = Amounts()
    recommended: Amounts = Amounts()
    freed: Amounts = Amounts()  # by the workloads that shrink
    added: Amounts = Amounts()  # by those that grow


class Group(Struct, frozen=True, kw_only=True):
    """The workloads that have the same namespace, or the same value of a label or annotation."""

    name: str | None  # None for the workloads that have no value
    totals: Totals
    monthly: float | None = None  # its part of the report's `savings.monthly`


class NodeSavings(Struct, frozen=True, kw_only=True):
    """How many nodes the same pods need, with their current and their recommended requests."""

    total: int  # all nodes, except cordoned, unready and control-plane-only ones
    current: int  # needed with the current requests
    recommended: int  # needed with the recommended ones; above `total` if some must be added
    freed: int  # `current` less `recommended`
    allocatable: Amounts  # of the nodes that are freed
    monthly: float | None = None  # the monthly cost of those nodes, at the given prices


class Savings(Struct, frozen=True, kw_only=True):
    """What the recommendations save. Each figure is negative where they reserve more."""

    requests: Amounts = Amounts()  # freed less added
    monthly: float | None = None  # the monthly cost of those requests, at the given prices
    nodes: NodeSavings | None = None
    notes: tuple[Note, ...] = ()  # why `nodes` is unknown, or what it leaves out
    currency: str | None = None  # of every amount of money in the report
    headline: float | None = None  # the one monthly saving to quote
    assumes: str | None = None  # what must hold for `headline` to come true


class Cluster(Struct, frozen=True, kw_only=True):
    """The cluster or file that the report was made from."""

    # With "operator" no history was read: the figures are those of its Recommendations.
    source: Literal["prometheus", "recording", "file", "demo", "operator"]
    name: str  # the kubeconfig context, or the file
    uid: str | None = None  # of the kube-system namespace
    server: str | None = None
    metrics: str | None = None  # the metrics backend, and the route to it
    kubeconfig: str | None = None  # the file's absolute path, if --kubeconfig named one
    kubernetes: str | None = None  # the API server's version, as in v1.34.3


class Window(Struct, frozen=True):
    """The history that was read, both ends included."""

    start: datetime
    end: datetime
    # From the first sample of the selected workloads to their last. None if they have none, or if
    # the report was saved without it.
    seen: tuple[datetime, datetime] | None = None


class Shard(Struct, frozen=True, kw_only=True):
    """Which of a scan's shards a report holds, where it does not hold them all."""

    indexes: tuple[int, ...]  # from 0
    count: int
    data: bytes = b""  # opaque; only `trimtab merge` reads it


class Member(Struct, frozen=True, kw_only=True):
    """One cluster of a merged report: that cluster's own report, without its rows."""

    name: str  # unique among the members
    cluster: Cluster
    window: Window
    settings: dict[str, Any]
    complete: bool
    notes: tuple[Note, ...]
    totals: Totals
    savings: Savings
    shard: Shard | None = None


class Report(ShortRepr, frozen=True, kw_only=True):
    """Recommendations, most urgent first.

    `complete` is false if something could not be read, or a workload could not be sized.
    """

    version: int = REPORT_VERSION
    cluster: Cluster
    window: Window
    settings: dict[str, Any]  # by flag name, with underscores
    complete: bool
    notes: tuple[Note, ...]
    totals: Totals
    savings: Savings = Savings()
    containers: tuple[Recommendation, ...]
    shard: Shard | None = None
    members: tuple[Member, ...] = ()  # empty in a report of one cluster
    group_by: str | None = None  # namespace, label:KEY or annotation:KEY
    groups: tuple[Group, ...] = ()  # the largest saving first; they add up to the report


def tuned_report(
    cluster: Cluster,
    window: Window,
    complete: bool,
    notes: Iterable[Note],
    rows: Iterable[Recommendation],
) -> Report:
    """Wraps the rows of `autoscale tune` in a report, so that they can be patched and applied."""
    return Report(
        cluster=cluster,
        window=window,
        settings={TUNED: True},
        complete=complete,
        notes=tuple(notes),
        totals=Totals(),
        containers=tuple(rows),
    )
