"""Raw usage of one workload container. It is reduced as soon as it is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.base.series import NO_RATES, NO_READINGS, Ints, Rates, Readings
from trimtab.base.times import MINUTE, Span
from trimtab.k8s.snapshot import Snapshot
from trimtab.k8s.workloads import Owner

STARTUP = 5 * MINUTE  # how long after its start a container counts as starting up
LONGEST_SCRAPE = 6 * MINUTE  # samples further apart have a gap between them
# Every stretch of history is read with this much before and after it, so that its figures do not
# depend on where it was cut. LOOKBACK is also the longest gap that still gives a CPU rate.
LOOKBACK = 16 * MINUTE
LOOKAHEAD = LONGEST_SCRAPE


class ContainerKey(NamedTuple):
    """A workload's container, within its namespace."""

    workload: Owner
    container: str


class PodUsage(NamedTuple):
    """One container in the pods of one name."""

    pod: str
    cpu: Rates = NO_RATES
    memory: Readings = NO_READINGS  # working set, in bytes
    revision: str = ""  # the pod's ReplicaSet, where it has one
    duplicated: Ints = NO_READINGS.times  # when a second scrape repeated its samples
    starts: tuple[int, ...] = ()  # of the container, where they are known
    opening: Rates = NO_RATES  # cores from a start to the first sample, which `cpu` leaves out
    periods: Rates = NO_RATES  # the scheduler's, per second, where there is a CPU limit
    throttled: Rates = NO_RATES  # those in which it reached the limit


@dataclass(frozen=True)
class Recording:
    """A cluster and its usage that are already in memory: a file, or the demo."""

    snapshot: Snapshot
    usage: Mapping[str, Mapping[ContainerKey, list[PodUsage]]]  # by namespace
    span: Span  # holds every sample
