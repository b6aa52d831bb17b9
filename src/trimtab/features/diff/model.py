"""Defines the result of `diff`. These types are public, and their JSON is `-o json`."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.base.results import ShortRepr
from trimtab.features.recommend.model.report import Cluster, Window

DIFF_VERSION = 1

# A workload is `unknown` if one report may only have missed it, or does not give its size.
Presence = Literal["both", "added", "removed", "unknown"]


class Figures(Struct, frozen=True):
    """Requests summed over pods, in cores and bytes, and their monthly price if there is one."""

    cpu: float = 0
    memory: float = 0
    monthly: float | None = None


class Breakdown(Struct, frozen=True, kw_only=True):
    """What was requested in each report, and five parts that add up to `before` less `after`.

    A part is positive where less is requested now, and negative where more is.
    """

    before: Figures
    after: Figures
    saved: Figures  # by changed requests alone
    replicas: Figures  # by changed replica counts
    added: Figures  # by workloads that came
    removed: Figures  # by workloads that went
    unknown: Figures  # by workloads that cannot be compared
    available: Figures  # what the later report's recommendations would still save


class GroupDiff(Breakdown, frozen=True, kw_only=True):
    """The share of one namespace or team. A workload counts under its later group."""

    name: str | None  # None for the workloads that have no value for `group_by`


class WorkloadDiff(Breakdown, frozen=True, kw_only=True):
    """One workload whose requests, replicas or group changed, or that only one report has."""

    cluster: str | None  # a member's name, in reports of several clusters
    namespace: str
    kind: str
    workload: str
    group: str | None
    previous_group: str | None  # set only if it changed groups
    presence: Presence
    pods_before: int | None
    pods_after: int | None
    pod_before: Amounts  # what an average pod requests
    pod_after: Amounts


class ContainerFinding(Struct, frozen=True, kw_only=True):
    """The container that a Regression or a RiskOutcome is about."""

    cluster: str | None
    namespace: str
    kind: str
    workload: str
    container: str
    group: str | None


class Regression(ContainerFinding, frozen=True, kw_only=True):
    """Trouble that a container has had since the earlier report."""

    code: Literal["oom-killed", "starved", "throttled"]
    message: str
    resized: bool  # its requests changed between the reports


class Exceeded(Struct, frozen=True, kw_only=True):
    """How often usage was above a request: a share of the time for CPU, and of days for memory.

    The share lies from `low` to `high`. They are equal where it was measured, and None if unknown.
    """

    asked: float | None  # the risk that was asked for
    low: float | None = None
    high: float | None = None
    verdict: Literal["held", "exceeded", "unknown"] = "unknown"


class RiskOutcome(ContainerFinding, frozen=True, kw_only=True):
    """The risk that came true for one resized container, beside the risk that was asked for."""

    requests_before: Amounts
    requests_after: Amounts
    since: datetime | None  # the start of the usage that was measured; None if none was
    hours: float | None  # how much usage that is
    cpu: Exceeded
    memory: Exceeded


class Diff(ShortRepr, Breakdown, frozen=True, kw_only=True):
    """What changed between two reports. `complete` is false if either report is incomplete."""

    version: int = DIFF_VERSION
    cluster: Cluster  # of the later report
    window_before: Window
    window_after: Window
    complete: bool
    notes: tuple[Note, ...]
    currency: str | None
    group_by: str | None
    groups: tuple[GroupDiff, ...]  # the largest saving first
    workloads: tuple[WorkloadDiff, ...]  # the largest change first
    regressions: tuple[Regression, ...]
    risks: tuple[RiskOutcome, ...]  # those that were exceeded first
