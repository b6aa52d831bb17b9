"""Defines the sizing types that appear in reports and in the Python API."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from trimtab.base.resources import Amounts, Resource
from trimtab.k8s.runtimes.model import HeapLocation
from trimtab.k8s.workloads import Target


class Usage(Struct, frozen=True):
    """What a container used in the window, over all its pods, in cores and bytes."""

    cpu_p50: float | None = None
    cpu_p95: float | None = None
    cpu_p99: float | None = None
    cpu_max: float | None = None
    cpu_samples: int | None = None
    memory_max: float | None = None
    oom_kills: int | None = None
    cpu_startup: float | None = None  # the 90th percentile of the peaks in the first five minutes
    cpu_throttled: float | None = None  # the share of time in which its limit throttled it


class TrackRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a container has fared since its pods got their present requests. `diff` reads this.

    The four strings have an entry for each 24 hours from `start`. They are not lists, since
    indented JSON gives each item of a list a line. Minutes that are all zero are left out.
    """

    start: datetime | None = None  # a whole hour; None if there is no such usage yet
    cpu_minutes: str = ""  # that have samples, as in "1440 1440 310"
    cpu_over: str = ""  # the minutes above the request
    throttled: str = ""  # the minutes in which its limit throttled it
    memory_over: str = ""  # 1 for a day above the request, 0 for one within it, - for no samples
    oom_kills: tuple[datetime, ...] = ()  # the latest few in the window, also from before `start`
    requests: Amounts | None = None  # the least of any pod, if that is not the row's `current`
    pods_differ: bool = False  # some pods request more than `requests`
    risk: Amounts | None = None  # that was asked for, if a Policy or an annotation set it


class HeapChange(Struct, frozen=True):
    """One flag to rewrite in a container's spec, such as `-Xmx2g` to `-Xmx640m`."""

    location: HeapLocation
    old: str
    new: str


class Heap(Struct, frozen=True, kw_only=True):
    """The heap of a JVM, Go or Node.js container, in the bytes of one pod. None means unknown."""

    runtime: str  # jvm, go or node
    live: float | None = None  # the most data that survived a collection
    live_is_upper_bound: bool = False  # true if `live` may include garbage
    current: float | None = None  # the most that the heap may grow to now
    needed: float | None = None  # to hold the live data at the user's risk, with room to collect
    recommended: float | None = None  # the heap once the row is applied
    frees: float | None = None  # of the request, which only `--resize-heap` frees
    resizable: bool = True  # false if `--resize-heap` cannot change it; a note says why
    too_small: bool = False
    gc_share: float | None = None  # of the time, spent collecting in the worst hour
    least_limit: float | None = None  # the lowest safe memory limit, once `changes` are made
    # Only with `--resize-heap`. The row's memory is safe only together with all of these changes.
    changes: tuple[HeapChange, ...] = ()


class HpaSettings(Struct, frozen=True):
    """The settings of an HPA that `autoscale tune` chooses."""

    average_value: float  # the target, in cores per pod
    min_replicas: int
    max_replicas: int


class Conversion(Struct, frozen=True, kw_only=True):
    """An HPA's target, and the AverageValue to put in its place.

    `recommend` replaces a Utilization target with the equal AverageValue. `autoscale tune` picks
    another value and new bounds, and only its conversions have the last four fields.
    """

    target: Target  # the HPA, or the KEDA ScaledObject that owns it
    index: int  # in its spec.metrics, or spec.triggers
    resource: Resource
    container: str | None  # None where it measures the whole pod
    utilization: int | None  # percent; None where the old target is an AverageValue too
    average_value: float  # cores or bytes
    legacy_type: bool = False  # the trigger has `metadata.type` in place of `metricType`
    metrics: tuple[dict[str, Any], ...] = ()  # an HPA's spec.metrics, as they are now
    min_replicas: int | None = None
    max_replicas: int | None = None
    previous: HpaSettings | None = None  # with a Utilization target as its equal AverageValue
    digest: str | None = None  # of the HPA's `behavior` and other metrics, to show a later edit


# The sources of a request that a backtest compares.
ComparedStrategy = Literal["current", "trimtab", "vpa", "krr", "crane"]
