"""Finds the part of a workload's history in which its pod count did not follow today's HPA.

Nothing records when an HPA's target or bounds changed. But the history has the total CPU demand and
the number of pods, and so it shows when there were more or fewer pods than today's HPA would run.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trimtab.base.series import Array, Floats, Mask
from trimtab.base.times import DAY, HOUR, MINUTE
from trimtab.k8s.autoscaling import Autoscaler, Behavior, Metric
from trimtab.k8s.workloads import Pod, PodSpec, Workload
from trimtab.sizing.hpa.metrics import HpaFlags, tolerance_band
from trimtab.usage.profile import SLOT, SLOTS_PER_HOUR, Profile
from trimtab.usage.rescaling import common_slots

_REACTION = 30 * MINUTE  # the longest period of a scaling policy, within which an HPA takes a step
_LASTING = 3  # slots; a shorter time with the wrong number of pods is the HPA's usual lag
_NEARLY_ALWAYS = 0.9
_METRICS_ERROR = 1.02  # the HPA's readings and the history differ a little
_SPARE_PODS = 1.25  # bursts within a slot make an HPA keep more pods than the slot's mean shows


@dataclass(frozen=True)
class CpuScaling:
    """An HPA's CPU target, with the history of the containers that the target measures."""

    autoscaler: Autoscaler
    metric: Metric
    requests: dict[str, float]  # of each measured container, or 0 if it has none
    target: float  # cores per pod
    slots: Array  # in which every measured container has samples
    cores: dict[str, Floats]  # of each measured container, over all pods
    pods: Floats

    @functools.cached_property
    def demand(self) -> Floats:
        return np.asarray(np.sum(list(self.cores.values()), axis=0))

    @property
    def scale_out_usage(self) -> float:
        return self.target * tolerance_band(self.autoscaler, HpaFlags())[1]

    @property
    def last_day(self) -> Mask:
        return np.asarray(self.slots > self.slots[-1] - DAY // SLOT)

    def replicas(self, per_pod: float) -> Floats:
        """Returns how many pods, within the HPA's bounds, keep each slot's usage to `per_pod`."""
        least, most = max(1, self.autoscaler.min_replicas), self.autoscaler.max_replicas
        return np.asarray(np.clip(np.ceil(self.demand / per_pod), least, most))

    @functools.cached_property
    def too_few(self) -> Mask:
        """The slots in which today's HPA would have added pods."""
        return np.ceil(self.pods) < self.replicas(self.scale_out_usage * _METRICS_ERROR)

    @functools.cached_property
    def too_many(self) -> Mask:
        """The slots in which today's HPA would have removed pods."""
        autoscaler = self.autoscaler
        down = (autoscaler.behavior or Behavior()).down
        if len(autoscaler.metrics) > 1 or down.select == "Disabled":
            return self.pods > autoscaler.max_replicas
        scale_in_usage = self.target * max(0.1, tolerance_band(autoscaler, HpaFlags())[0])
        window = HpaFlags().downscale_window if down.window is None else down.window
        wanted = _trailing(self.replicas(scale_in_usage / _SPARE_PODS), window // SLOT + 2)
        return np.asarray(np.floor(self.pods) > wanted.max(axis=1))


def cpu_scaling(
    workload: Workload, spec: PodSpec, profiles: Mapping[str, Profile]
) -> CpuScaling | None:
    """Returns a workload's CPU target and history, or None unless an HPA adds pods for CPU."""
    if len(workload.autoscalers) != 1:  # of several HPAs, none acts
        return None
    (autoscaler,) = workload.autoscalers
    metric = next((m for m in autoscaler.metrics if m.of_resource and m.name == "cpu"), None)
    if not metric or (autoscaler.behavior and autoscaler.behavior.up.select == "Disabled"):
        return None
    requests = _requests(spec, metric)
    target = metric.target / 1000
    if metric.goal == "Utilization":
        target = all(requests.values()) * sum(requests.values()) * metric.target / 100
    if not (target and requests and all(len(profiles[name].load.slots) for name in requests)):
        return None
    slots, cores, pods = common_slots({name: profiles[name].load for name in requests})
    if not len(slots):
        return None
    return CpuScaling(autoscaler, metric, requests, target, slots, cores, pods)


def _requests(spec: PodSpec, metric: Metric) -> dict[str, float]:
    return {
        each.name: each.resources.requests.cpu or 0
        for each in spec.containers
        if each.role != "init" and metric.container in (None, each.name)
    }


def is_stuck(scaling: CpuScaling, workload: Workload) -> bool:
    """Whether the workload lacks pods because scaling fails, and not because the HPA has changed.

    The HPA's status may say so. Or else the pods have been too few for the last hour, and either
    a pod has waited that long to start, or none has been added beside pods of today's size.
    """
    if scaling.autoscaler.failing:
        return bool((_lasting(scaling.too_few) & scaling.last_day).any())
    running = sum(pod.active and bool(pod.running) for pod in workload.pods)
    return (
        bool(scaling.too_few[-SLOTS_PER_HOUR:].all())
        and running <= math.ceil(scaling.pods[-1])
        and any(
            not pod.running or _requests(pod.spec, scaling.metric) == scaling.requests
            for pod in _older_than_an_hour(scaling, workload)
        )
    )


def misses_pods(scaling: CpuScaling, workload: Workload) -> bool:
    """Whether the history's last hour lacks pods that ran then, so that the demand is unknown."""
    running = sum(bool(pod.running) for pod in _older_than_an_hour(scaling, workload))
    return running > math.ceil(float(scaling.pods[-SLOTS_PER_HOUR:].max()))


def _older_than_an_hour(scaling: CpuScaling, workload: Workload) -> list[Pod]:
    hour_ago = (int(scaling.slots[-1]) + 1) * SLOT - HOUR
    return [pod for pod in workload.pods if pod.active and pod.created < hour_ago]


def slots_before_change(scaling: CpuScaling) -> int:
    """Returns how many of the oldest slots are from before a change of the HPA, or 0 if none are.

    A wrong number of pods shows a change only if no step towards the right number followed in time.
    """
    up = (scaling.autoscaler.behavior or Behavior()).up
    length = (_REACTION + (up.window or 0)) // SLOT + 1
    steps = np.diff(scaling.pods, prepend=scaling.pods[0])
    ignored = (scaling.too_few & (steps <= 0), scaling.too_many & (steps >= 0))
    if not any(_lasting(each, length).any() for each in ignored) and not _mostly_wrong(scaling):
        return 0
    wrong = _lasting(scaling.too_few) | _lasting(scaling.too_many)
    count = int(np.flatnonzero(wrong)[-1]) + 1
    # `autoscale tune` sets AverageValue targets, which therefore count at once. A Utilization
    # target counts only once the history shows that the pods follow it.
    return count if scaling.metric.goal != "Utilization" or _seen_to_change(scaling, count) else 0


def _seen_to_change(scaling: CpuScaling, count: int) -> bool:
    """Whether the pods have followed the target for an hour since slot `count`.

    Only levels of demand at which they nearly always failed to follow it before show a change.
    """
    wanted, autoscaler = scaling.replicas(scaling.target), scaling.autoscaler
    since = wanted[count:]
    since = since[(since > max(1, autoscaler.min_replicas)) & (since < autoscaler.max_replicas)]
    before = (scaling.too_few | scaling.too_many)[:count][np.isin(wanted[:count], since)]
    return len(since) >= SLOTS_PER_HOUR and bool(before.sum() > _NEARLY_ALWAYS * len(before))


def _mostly_wrong(scaling: CpuScaling) -> bool:
    """Whether the number of pods was wrong in the same direction for most of the history."""
    return any(_lasting(each).mean() > 0.5 for each in (scaling.too_few, scaling.too_many))


def _trailing(values: Array, length: int) -> Array:
    """Returns a row for each value, with the `length` values up to it, padded with zeros."""
    return sliding_window_view(np.pad(values, (length - 1, 0)), length)


def _lasting(marked: Mask, length: int = _LASTING) -> Mask:
    return np.asarray(_trailing(marked, length).all(axis=1))
