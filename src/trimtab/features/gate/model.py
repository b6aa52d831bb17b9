"""What a gate measured and what it made of that. A GateSummary is also the saved format."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resource

SUMMARY_VERSION = 1
PERCENTILES = (50, 90, 99, 100)

Budgets = Mapping[str, Amounts]  # by container name; None is no limit
Kind = Literal["container", "system", "process"]
Verdict = Literal["passed", "failed", "incomplete", "skipped"]
Figure = int | float  # bytes stay whole, and exact


class Percentiles(Struct, frozen=True):
    samples: int | None  # clusterloader2's summaries do not say
    p50: Figure
    p90: Figure
    p99: Figure
    p100: Figure

    def __post_init__(self) -> None:
        if not 0 <= self.p50 <= self.p90 <= self.p99 <= self.p100 <= 2**64:
            raise ValueError("percentiles are out of range or out of order")

    def __getitem__(self, percentile: int) -> float:
        figure: float = getattr(self, f"p{percentile}")
        return figure


class Measured(Struct, frozen=True):
    """A pod's container, a node's system container (`pod` is the node) or a kubemark process."""

    kind: Kind
    namespace: str
    pod: str
    container: str
    cpu: Percentiles | None
    memory: Percentiles | None

    def __getitem__(self, resource: Resource) -> Percentiles | None:
        return self.cpu if resource == "cpu" else self.memory

    @property
    def name(self) -> str:
        return f"{self.pod}/{self.container}"

    @property
    def budget_names(self) -> tuple[str, ...]:
        """Those that it answers to in a constraints file, the usual one first."""
        if self.kind != "process":
            return (self.container,)
        return ("etcd",) if self.pod == "etcd" else (self.container, f"kube-{self.container}")


class Comparison(Struct, frozen=True):
    """One 99th percentile beside the most that is allowed."""

    against: Literal["budget", "baseline"]
    namespace: str
    name: str
    resource: Resource
    used: float
    limit: float
    violation: str | None


class GateSummary(Struct, frozen=True, kw_only=True):
    """CPU is in cores and memory in bytes."""

    version: int = SUMMARY_VERSION
    verdict: Verdict = "incomplete"
    start: datetime | None = None
    end: datetime | None = None
    node_count: int | None = None
    command_status: int | None = None
    containers: tuple[Measured, ...]
    comparisons: tuple[Comparison, ...] = ()
    unreached: Mapping[str, str] = {}  # the reason, by node
    gaps: tuple[Note, ...] = ()  # what could not be measured or checked
    notes: tuple[Note, ...] = ()

    @property
    def violations(self) -> list[str]:
        return [each.violation for each in self.comparisons if each.violation]
