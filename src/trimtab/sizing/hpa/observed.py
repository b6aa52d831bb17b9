"""What the controller sees at one moment. Amounts are whole thousandths of a core or a byte."""

from collections.abc import Mapping
from typing import NamedTuple

from trimtab.base.times import MINUTE, SECOND
from trimtab.k8s.workloads import PodSpec

WHOLE_POD = ""  # in place of a container's name, from a source that tells none


class Controller(NamedTuple):
    """kube-controller-manager's flags, which no API shows."""

    tolerance: float = 0.1
    downscale_window: int = 5 * MINUTE
    sync: int = 15 * SECOND
    cpu_initialization: int = 5 * MINUTE
    readiness_delay: int = 30 * SECOND


class PodState(NamedTuple):
    name: str
    spec: PodSpec
    labels: Mapping[str, str] = {}
    phase: str = "Running"
    deleted: bool = False
    started: int | None = 0
    ready: str | None = "True"  # the status of its Ready condition
    ready_changed: int = 0


class Sample(NamedTuple):
    """One pod's usage."""

    containers: Mapping[str, Mapping[str, int]]  # each one's usage, by resource
    time: int
    window: int = 0
    labels: Mapping[str, str] = {}


class Reading(NamedTuple):
    value: int
    time: int = 0
    window: int = 0


class Scale(NamedTuple):
    replicas: int
    running: int  # status.replicas
    selector: str = ""


class Unmeasured(Exception):
    """Why the controller gets no value for a metric."""
