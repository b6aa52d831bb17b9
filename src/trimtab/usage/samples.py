"""Defines the raw usage that every source returns, and that `profiling` reduces to Profiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.series import NO_RATES, NO_READINGS, Ints, Rates, Readings
from trimtab.base.times import MINUTE, Span
from trimtab.k8s.snapshot import Snapshot
from trimtab.k8s.workloads import Owner

STARTUP = 5 * MINUTE  # how long after its start a container counts as starting up
LONGEST_SCRAPE = 6 * MINUTE  # the longest scrape interval; anything longer is a gap
# Every stretch of history is read with this much before and after it, so that its figures do not
# depend on where it was cut. LOOKBACK is also the longest gap that still gives a CPU rate.
LOOKBACK = 16 * MINUTE
LOOKAHEAD = LONGEST_SCRAPE


class ContainerKey(NamedTuple):
    """Identifies one container of a workload within its namespace."""

    workload: Owner
    container: str


class PodUsage(NamedTuple):
    """The samples of one container in one pod. Successive pods with the same name count as one."""

    pod: str
    cpu: Rates = NO_RATES
    memory: Readings = NO_READINGS  # working set, in bytes
    revision: str = ""  # the pod's ReplicaSet, where it has one
    duplicated: Ints = NO_READINGS.times  # the times of samples that were scraped twice
    starts: tuple[int, ...] = ()  # when the container started, as far as is known
    first_rates: Rates = NO_RATES  # cores from a start to the first sample, which `cpu` leaves out
    periods: Rates = NO_RATES  # CFS periods per second, where there is a CPU limit
    throttled: Rates = NO_RATES  # CFS periods per second in which it reached that limit


@dataclass(frozen=True)
class Recording:
    """A cluster and all its usage, held in memory. A usage file and the demo each give one."""

    snapshot: Snapshot
    usage: Mapping[str, Mapping[ContainerKey, list[PodUsage]]]  # by namespace
    span: Span  # covers every sample
    resources: tuple[Resource, ...] = RESOURCES  # those that were measured at all
