"""Defines what the HPA controller reads, and computes the replicas that one metric asks for.

Amounts are whole thousandths of a core or byte. Floats appear only where the controller has them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from trimtab.base.times import MINUTE, SECOND
from trimtab.k8s.workloads import PodSpec

WHOLE_POD = ""  # in place of a container's name, where the source gives none


class Controller(NamedTuple):
    """The HPA flags of kube-controller-manager, which no API shows."""

    tolerance: float = 0.1
    downscale_window: int = 5 * MINUTE
    sync: int = 15 * SECOND
    cpu_initialization: int = 5 * MINUTE
    readiness_delay: int = 30 * SECOND


class PodState(NamedTuple):
    """What the controller reads from a pod."""

    name: str
    spec: PodSpec
    labels: Mapping[str, str] = {}
    phase: str = "Running"
    deleted: bool = False
    started: int | None = 0
    ready: str | None = "True"  # the status of its Ready condition
    ready_changed: int = 0


class Sample(NamedTuple):
    """One pod's usage, as the metrics API reports it."""

    containers: Mapping[str, Mapping[str, int]]  # each one's usage, by resource
    time: int
    window: int = 0
    labels: Mapping[str, str] = {}


class Reading(NamedTuple):
    """One pod's value of one metric, measured over `window` up to `time`."""

    value: int
    time: int = 0
    window: int = 0


class Scale(NamedTuple):
    """A workload's scale subresource."""

    replicas: int  # spec.replicas
    running: int  # status.replicas
    selector: str = ""


class Unmeasured(Exception):
    """The controller can get no value for a metric. The message says why."""
