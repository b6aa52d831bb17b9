"""Defines what automation stores in a Policy, a Recommendation's status and a pod's annotation.

Amounts are cores and bytes, as in a report, and times are Unix milliseconds.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import field

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resource, Resources
from trimtab.base.values import DURATION, integer
from trimtab.k8s.crds.policies import CustomResourcePart, Spec
from trimtab.k8s.workloads import ANNOTATION_PREFIX

AUTOMATION_VERSION = 1
SIZED_ANNOTATION = f"{ANNOTATION_PREFIX}sized"

AutomatedMode = Literal["AtCreation", "InPlace"]
Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
OnDeferred = Literal["Wait", "Daily", "Evict"]
Feature = Literal["hourlyCpu", "eviction", "startupCpu", "largerPods"]


class ChangeWindow(Spec, frozen=True):
    """A time of day in which automation may change sizes."""

    start: Annotated[str, {"pattern": "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"}]
    """As HH:MM, in quotes."""
    end: Annotated[str, {"pattern": "^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$"}]
    """As HH:MM. If it is not after the start, it is on the next day."""
    days: Annotated[tuple[Day, ...], {"minItems": 1, "maxItems": 7}] = ()
    """The days on which it starts. Default: every day."""


class AutomationSpec(Spec, frozen=True):
    """A Policy's `spec.automation`."""

    windows: Annotated[tuple[ChangeWindow, ...], {"minItems": 1, "maxItems": 50}] = ()
    """When sizes may change. OOM raises, rollbacks and the return of start-up CPU never wait.
    Default: always."""
    time_zone: Annotated[str, {"maxLength": 64}] = "UTC"
    """The time zone of the windows, such as Europe/Berlin."""
    lower_after: Annotated[str, DURATION.schema] = "6h"
    """How long a lower figure must hold before it is used."""
    hourly_cpu: bool = False
    """With InPlace, CPU requests follow the demand of the coming hour."""
    on_deferred: OnDeferred = "Daily"
    """If a node has no room for an increase: Wait for room; also stop hourlyCpu for a week (Daily);
    or Evict the pod."""
    startup_cpu: bool = True
    """With InPlace, a new pod has the CPU of its start until it is ready."""
    max_oom_raises: Annotated[int, integer(1, 10)] = 3
    """How often OOM kills may raise a container's memory."""
    max_growth: Annotated[int | None, integer(1, 1000)] = None
    """No request or limit is raised past this many times the template's limit, or its request if it
    has no limit. Default: 4, or this Policy's `max` if that is higher."""


class PendingReduction(CustomResourcePart, frozen=True):
    """A reduction that waits until the lower figure has held for `lowerAfter`."""

    since: int
    to: float  # the highest request that was wanted since


class LastReduction(CustomResourcePart, frozen=True):
    """Records the latest change if it was a reduction, so that a new leader can roll it back."""

    time: int
    before: Resources


class LimitTrial(CustomResourcePart, frozen=True):
    """Records a lowered memory limit, until a container has started under it and stayed healthy."""

    since: int  # when the limit was last lowered
    before: Resources  # the container's size before any untried reduction of its limit
    template: str = ""  # a hash of the pod template without its requests and limits
    healthy: bool = True  # the workload was healthy when the limit was lowered


class FailedTrial(CustomResourcePart, frozen=True):
    """Records the rollback of a memory limit under which a container started and then failed."""

    time: int
    trial: LimitTrial
    message: str


class OomRaises(CustomResourcePart, frozen=True):
    """Sums up a container's OOM kills, since a resized pod no longer shows the size it had."""

    time: int  # of the latest
    size: float  # the memory that the last raise was made from
    raises: int
    capped: bool = False  # it was OOM-killed again after the last raise that is allowed


class ObservedRisk(CustomResourcePart, frozen=True):
    """Counts how often usage exceeded the requests, up to `until`."""

    until: int
    cpu_periods: int = 0  # of five minutes
    cpu_periods_over: int = 0
    memory_days: int = 0
    memory_days_over: int = 0
    last_day: int = 0  # in days since 1970, so that each counts once
    last_day_over: int = 0


class ContainerAutomation(CustomResourcePart, frozen=True):
    """Holds the sizes that automation gives one container, and the history behind them."""

    name: str
    template: Resources  # what a new pod has before it is sized, with LimitRanges' defaults
    new_pod: Resources  # what it gets
    running: Resources  # what a pod should have once it is ready
    startup_cpu: float | None = None  # a new pod's CPU request in place of `new_pod`'s, if it fits
    falls: dict[Resource, PendingReduction] = field(default_factory=dict)
    hurt_below: Resources = Resources()  # lower figures did harm, and are not tried again
    killed: OomRaises | None = None
    outcomes: ObservedRisk | None = None
    lowered: LastReduction | None = None
    owed: tuple[Resource, ...] = ()  # lowered before an HPA began to scale on them, so restored
    ceiling: Amounts = Amounts()  # no request or limit is raised past it
    at_ceiling: tuple[Resource, ...] = ()  # the resources of which it needs more than that
    first_request: Amounts = Amounts()  # the ceiling's base, where the template gives none
    daily: Resources | None = None  # its size at the daily CPU, while the coming hour needs more
    trial: LimitTrial | None = None
    failed_trial: FailedTrial | None = None  # kept until the template's resources change


class Counts(CustomResourcePart, frozen=True):
    oom_kills: int = 0
    rollbacks: int = 0
    deferrals: int = 0
    evictions: int = 0


class AutomationStatus(CustomResourcePart, frozen=True):
    """A Recommendation's `status.automation`. It is absent unless a Policy automates it."""

    version: int
    mode: AutomatedMode
    containers: tuple[ContainerAutomation, ...] = ()  # of the template; never an injected one
    stands_back: Note | None = None  # why no pod is sized, neither new nor running
    notes: tuple[Note, ...] = ()
    saved: Amounts = Amounts()  # the template's requests less the pods', summed over the pods
    asked_risk: Amounts = Amounts()
    counts: Counts = Counts()
    suspended: dict[Feature, int] = field(default_factory=dict)  # until when
    deferred_since: int | None = None
    evicted: int | None = None  # when, until its replacement has shown whether that helped
    hourly: bool = False  # from the first hourly figure until every pod has the daily one again

    @property
    def owes_daily_cpu(self) -> bool:
        """Whether hourly CPU may have left pods below the daily figure, which new pods get."""
        sizes = ((each.running.requests, each.new_pod.requests) for each in self.containers)
        return self.hourly or any((running.cpu or 0) < (new.cpu or 0) for running, new in sizes)

    @property
    def failed_trials(self) -> list[FailedTrial]:
        """The containers' memory limits that were rolled back after a trial."""
        return [each.failed_trial for each in self.containers if each.failed_trial]

    @property
    def at_ceiling(self) -> set[Resource]:
        """The resources of which some container needs more than its ceiling."""
        containers = () if self.stands_back else self.containers
        return {resource for each in containers for resource in each.at_ceiling}


def read_status(stored: bytes) -> AutomationStatus | None:
    """Decodes a `status.automation`. Returns None if it is absent, damaged or a newer trimtab's."""
    try:
        status = msgspec.json.decode(stored, type=AutomationStatus)
    except msgspec.DecodeError:
        return None
    return status if status.version <= AUTOMATION_VERSION else None


class SizedContainer(CustomResourcePart, frozen=True):
    original: dict[str, Any]  # its `resources` as they came, in the pod's own spelling
    startup_cpu: float | None = None  # the request that it was given for its start


class Sized(CustomResourcePart, frozen=True):
    """The JSON in a pod's SIZED_ANNOTATION. It names the containers that the webhook changed."""

    version: int
    containers: dict[str, SizedContainer]
