"""Defines the input (Subject) and the result (Estimate) of every sizing strategy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.base.times import Span
from trimtab.k8s.workloads import Container, Incident, OomKill, Workload
from trimtab.usage.profile import MemoryDetail
from trimtab.usage.samples import PodUsage


@dataclass(frozen=True)
class HpaEffect:
    """What an HPA's CPU target means for one container. The defaults mean that it has no effect."""

    least_cpu: float = 0  # what it uses before new pods take load; no request is cut below that
    enough_cpu: float | None = None  # its present request, if the HPA keeps usage within that
    notes: tuple[Note, ...] = ()  # on history from before a change of the HPA


@dataclass(frozen=True)
class Subject:
    """The container being sized, with all that is known about it apart from its usage."""

    workload: Workload
    container: Container
    window: Span  # its last millisecond is "now"
    oom_kills: tuple[OomKill, ...] = ()  # oldest first
    incidents: tuple[Incident, ...] = ()  # oldest first, with those of its whole pod
    # When each of its workload's pods had samples, by the pod's name.
    sampled: Mapping[str, Sequence[Span]] = field(default_factory=dict)
    memory: MemoryDetail = field(default_factory=MemoryDetail)
    hpa: HpaEffect = field(default_factory=HpaEffect)

    @property
    def runs_to_completion(self) -> bool:
        return self.workload.batch or self.container.role == "init"


@dataclass(frozen=True)
class Estimate:
    """A strategy's CPU and memory, before floors, bounds and rounding. None means no estimate."""

    amounts: Amounts
    notes: tuple[Note, ...] = ()


class SampleEstimator(Protocol):
    """A strategy that needs raw samples. It keeps a bounded summary of them, never the samples."""

    def add(self, pods: Sequence[PodUsage], span: Span) -> None:
        """Adds the samples of one time range. Chunks come oldest first and do not overlap.

        `pods` may also hold samples from outside `span`, and does hold the LOOKBACK before it. A
        chunk in which the container has no samples may be left out.
        """

    def estimate(self) -> Estimate: ...
