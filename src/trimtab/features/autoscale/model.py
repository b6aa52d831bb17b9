"""Defines the results of `autoscale` and `autoscale tune`, whose JSON is the `-o json` output."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.base.results import ShortRepr
from trimtab.features.recommend.model.report import Cluster, Recommendation, Savings, Window
from trimtab.k8s.autoscaling import MetricType, TargetType

NOT_TUNED = "not-tuned"  # the code of the note that repeats an entry of `untuned`

State = Literal["scaling", "holding", "stuck", "unknown", "no-hpa"]


class MetricVerdict(Struct, frozen=True, kw_only=True):
    """One metric of an HPA: its target, its value and the replicas that it asks for."""

    type: MetricType
    name: str
    container: str | None
    target_type: TargetType
    target: float  # this and `value` are percentages for Utilization, else in the metric's unit
    value: float | None
    replicas: int | None  # what this metric alone asks for


class Scaling(Struct, frozen=True, kw_only=True):
    """One HPA and its pods, or pods that have no HPA. The averages are in cores and bytes."""

    namespace: str
    name: str  # of the HPA, else of the workload, else the selector
    workload: str | None  # KIND/NAME
    state: State
    utilization: Amounts = Amounts()  # whole percentages
    average_usage: Amounts = Amounts()
    average_request: Amounts = Amounts()
    sampled_at: datetime | None = None  # the oldest sample used
    current_replicas: int | None = None
    desired_replicas: int | None = None  # the controller's next decision
    recommended_replicas: int | None = None  # what the metrics ask for, before windows and limits
    min_replicas: int | None = None
    max_replicas: int | None = None
    metrics: tuple[MetricVerdict, ...] = ()
    explanation: tuple[str, ...] = ()
    findings: tuple[Note, ...] = ()


class AutoscaleReport(ShortRepr, frozen=True, kw_only=True):
    """The result of `autoscale`: the state of each HPA at one moment."""

    version: int = 1
    context: str
    source: str
    time: datetime
    complete: bool  # false if something that was asked for could not be measured
    notes: tuple[Note, ...]
    autoscalers: tuple[Scaling, ...]
    selected: bool = False  # whether workloads were chosen by name or label


class Replay(Struct, frozen=True, kw_only=True):
    """One setting of a workload and its HPA, and how it would have fared."""

    request: float  # cores, of what the HPA measures: the pod, or one container
    requests: dict[str, float]  # the same, by container
    target_type: TargetType
    target: float  # a percentage, or cores per pod
    min_replicas: int
    max_replicas: int
    core_hours: float  # of whole pods
    overloaded: float  # the share of time
    scalings: int
    mean_pods: float
    most_pods: int
    reserved: tuple[float, ...]  # mean cores in each of the chart's steps
    memory_byte_hours: float | None = None  # of whole pods; None if it was saved without them
    cost: float | None = None  # of those CPU and memory hours; None unless prices are given


class Tuning(Struct, frozen=True, kw_only=True):
    """One HPA's current settings and the proposed ones, each replayed on past demand."""

    namespace: str
    name: str  # of the HPA
    workload: str
    replayed: Window  # its gaps are dropped
    demand: tuple[float, ...]  # mean cores of all pods together, in the chart's equal steps
    current: Replay
    proposed: Replay  # equal to `current` where that is best
    notes: tuple[Note, ...]
    containers: tuple[Recommendation, ...] = ()  # the proposal, with the HPA's change on its rows
    savings: Savings = Savings()  # the mean requests of all pods, current less proposed


class UntunedHpa(Struct, frozen=True, kw_only=True):
    """A workload whose HPA could not be tuned, or a named workload that has no HPA."""

    namespace: str
    name: str | None  # of the HPA; None if the workload has none, or several
    workload: str
    reason: str


class TuneReport(ShortRepr, frozen=True, kw_only=True):
    """The result of `autoscale tune`: a proposal for each HPA, the largest saving first."""

    version: int = 1
    cluster: Cluster
    window: Window
    risk: float
    startup: str
    complete: bool
    notes: tuple[Note, ...]
    autoscalers: tuple[Tuning, ...]
    untuned: tuple[UntunedHpa, ...] = ()
    savings: Savings = Savings()  # of all the proposals together
    settings: dict[str, Any] = field(default_factory=dict)  # by flag name, with underscores
