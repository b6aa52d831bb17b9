"""Automation's stored formats: a Policy's block, a Recommendation's status, a pod's annotation.

Amounts are cores and bytes, as in a report, and times are Unix milliseconds.
"""

from typing import Any, Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resource, Resources
from trimtab.k8s.workloads import ANNOTATION_PREFIX

AUTOMATION_VERSION = 1
SIZED_ANNOTATION = f"{ANNOTATION_PREFIX}sized"

AutomatedMode = Literal["AtCreation", "InPlace"]
Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
OnDeferred = Literal["Wait", "Daily", "Evict"]
Feature = Literal["hourlyCpu", "eviction", "startupCpu"]


class _Stored(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class ChangeWindow(_Stored, frozen=True, forbid_unknown_fields=True):
    """From `start` to `end`, as HH:MM. An end that is not after the start is on the next day."""

    start: str
    end: str
    days: tuple[Day, ...] = ()  # on which it starts; none is every day


class AutomationSpec(_Stored, frozen=True, forbid_unknown_fields=True):
    """A Policy's `spec.automation`."""

    windows: tuple[ChangeWindow, ...] = ()  # none is always
    time_zone: str = "UTC"
    lower_after: str = "6h"  # how long a lower figure must hold before it is used
    hourly_cpu: bool = False
    on_deferred: OnDeferred = "Daily"
    startup_cpu: bool = True
    max_oom_raises: int = 3


class Fall(_Stored, frozen=True):
    """A lower figure that has yet to hold for long enough."""

    since: int
    to: float  # the highest request that was wanted since


class Lowered(_Stored, frozen=True):
    """The latest change, if it was a reduction, so that a new leader can watch for its harm."""

    time: int
    before: Resources


class Killed(_Stored, frozen=True):
    """Stands for all of a container's OOM kills, since a resized pod no longer shows their size."""

    time: int  # of the latest
    size: float  # the memory that the last raise was made from
    raises: int
    capped: bool = False  # it was killed again after the last raise that is allowed


class Outcomes(_Stored, frozen=True):
    """The risk that came true, up to `until`."""

    until: int
    cpu_periods: int = 0  # of five minutes
    cpu_periods_over: int = 0
    memory_days: int = 0
    memory_days_over: int = 0
    last_day: int = 0  # in days since 1970, so that each counts once
    last_day_over: int = 0


class ContainerAutomation(_Stored, frozen=True):
    name: str
    template: Resources  # what a new pod has before it is sized, with LimitRanges' defaults
    new_pod: Resources  # what it gets
    running: Resources  # what a pod should have once it is ready
    startup_cpu: float | None = None  # a new pod's CPU request in place of `new_pod`'s, if it fits
    falls: dict[Resource, Fall] = {}
    hurt_below: Resources = Resources()  # lower figures did harm, and are not tried again
    killed: Killed | None = None
    outcomes: Outcomes | None = None
    lowered: Lowered | None = None
    owed: tuple[Resource, ...] = ()  # shrunk before an HPA came to scale on a share of it


class Counts(_Stored, frozen=True):
    oom_kills: int = 0
    rollbacks: int = 0
    deferrals: int = 0
    evictions: int = 0


class AutomationStatus(_Stored, frozen=True):
    """A Recommendation's `status.automation`. It is absent unless a Policy automates it."""

    version: int
    mode: AutomatedMode
    containers: tuple[ContainerAutomation, ...] = ()  # of the template; never an injected one
    stands_back: Note | None = None  # why no pod is sized, neither new nor running
    notes: tuple[Note, ...] = ()
    saved: Amounts = Amounts()  # the template's requests less the pods', summed over the pods
    asked_risk: Amounts = Amounts()
    counts: Counts = Counts()
    suspended: dict[Feature, int] = {}  # until when
    deferred_since: int | None = None
    evicted: int | None = None  # when, until its replacement has shown whether that helped


class SizedContainer(_Stored, frozen=True):
    original: dict[str, Any]  # its `resources` as they came, in the pod's own spelling
    startup_cpu: float | None = None  # the request that it was given for its start


class Sized(_Stored, frozen=True):
    """The JSON in a pod's SIZED_ANNOTATION. It names the containers that the webhook changed."""

    version: int
    containers: dict[str, SizedContainer]
