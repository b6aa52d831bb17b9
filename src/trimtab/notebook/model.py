"""Defines the result of `trimtab.usage_series`."""

from datetime import UTC, datetime
from math import isnan

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from trimtab.base.notes import Note
from trimtab.base.results import ShortRepr
from trimtab.base.series import Floats
from trimtab.features.recommend.model.report import Cluster, Window


class UsageStep(Struct, frozen=True, kw_only=True):
    """Five minutes of a UsageSeries. None marks a resource without samples."""

    time: datetime
    cpu: float | None
    cpu_total: float | None
    pods: int | None
    memory: float | None


class UsageSeries(ShortRepr, frozen=True, kw_only=True, eq=False):
    """One container's usage in every five minutes of a window. NaN marks a step without samples."""

    cluster: Cluster
    window: Window
    namespace: str
    kind: str
    workload: str
    container: str
    complete: bool  # false if something could not be read
    notes: tuple[Note, ...]
    time: NDArray[np.datetime64]  # the start of each step, in UTC
    cpu: Floats  # cores: the mean of the pods
    cpu_total: Floats  # cores: the sum of the pods, with a pod and its replacement as one
    pods: Floats  # how many pods have CPU samples
    memory: Floats  # bytes: the highest working set of any pod

    def steps(self) -> tuple[UsageStep, ...]:
        """Returns the series as one row for each step, with None where the arrays have NaN."""
        columns = (self.time, self.cpu, self.cpu_total, self.pods, self.memory)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return tuple(
            UsageStep(
                time=time.replace(tzinfo=UTC),
                cpu=None if isnan(cpu) else cpu,
                cpu_total=None if isnan(total) else total,
                pods=None if isnan(pods) else int(pods),
                memory=None if isnan(memory) else memory,
            )
            for time, cpu, total, pods, memory in rows
        )
