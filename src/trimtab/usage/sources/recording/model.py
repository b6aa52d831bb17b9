"""Defines the rows of a recording: raw samples, and the owners of the pods that they came from."""

from collections.abc import Mapping
from typing import NamedTuple

from trimtab.k8s.workloads import Owner

UNKNOWN = -1


class RecordedSample(NamedTuple):
    """One reading of a container, with UNKNOWN for what is missing. The fields' order is stored."""

    time: int
    nanocores: int  # the source's own rate, over the last 10 to 60 seconds
    cpu_microseconds: int  # since the container started
    memory: int
    started: int


class SeriesKey(NamedTuple):
    """Identifies the container that a sample belongs to."""

    namespace: str
    pod: str
    container: str


# Among a pod's `labels`, this key holds its containers' names. No label's key has a space.
CONTAINERS = "container names"


class OwnerRow(NamedTuple):
    """An object and its owner. A Job's or bare pod's `labels` are kept for --group-jobs-by."""

    namespace: str
    child: Owner
    parent: Owner
    labels: Mapping[str, str] = {}
