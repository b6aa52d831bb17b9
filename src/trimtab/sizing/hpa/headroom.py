"""Works out what an HPA's CPU target means for a workload's history, and for its CPU requests.

History from before a change of the HPA is rescaled to today's HPA. A request that covers the usage
at which the HPA scales out needs no margin for growth, since growth adds pods. And what a request
has above that usage is headroom for bursts, while new pods start. `autoscale tune` chooses requests
by the same reasoning, so its proposals stay as they are.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import describe
from trimtab.base.series import Floats, Mask
from trimtab.base.times import format_time
from trimtab.k8s.workloads import PodSpec, Workload
from trimtab.sizing.estimates import HpaEffect
from trimtab.sizing.evidence import AT_LIMIT
from trimtab.sizing.hpa.history import (
    CpuScaling,
    cpu_scaling,
    is_stuck,
    misses_pods,
    slots_before_change,
)
from trimtab.sizing.risk.series import throttling_factors
from trimtab.usage.profile import BUCKET_CORES, SLOT, SLOTS_PER_HOUR, Profile, SlotTotals
from trimtab.usage.rescaling import with_pods

_ROUNDING = 1.01  # of a target to whole millicores
_CLEARLY_OVER = 1.05  # usage this far above a request counts as a shortage
_LAG_SHARE = 0.05  # of the time, pods may be overloaded while the HPA adds more
_NEARLY_ALL = 0.9  # a pod whose bursts reach this share of its request keeps all of it
_SHARE_SLACK = 1.25  # a container's share of its pod's usage varies by this much
_HOT_POD = 1.25  # lasting usage, over the average pod's
_SPIKE = 1.5  # over the average pod for five minutes, or over the request for one sample
_MORE_LOAD = 1.1  # with this much more load per pod, the memory that was measured may not hold


def under_hpa(
    workload: Workload, spec: PodSpec, profiles: Mapping[str, Profile], risk: float
) -> dict[str, tuple[Profile, HpaEffect]]:
    """Returns the Profile to size on and the HPA's effect, for each container that it measures.

    The result is empty if the history is to be taken as it is. `spec` has its LimitRange defaults.
    """
    measured = cpu_scaling(workload, spec, profiles)
    if not measured or is_stuck(measured, workload):
        return {}
    count = slots_before_change(measured)
    if measured.metric.goal == "Utilization" and not count:
        return {}
    if count and misses_pods(measured, workload):
        return {}
    pods = np.append(measured.replicas(measured.target)[:count], measured.pods[count:])
    scaling = replace(measured, pods=pods)
    notes = tuple(_change_notes(measured, scaling, count))
    busiest = max(scaling.cores, key=lambda name: scaling.cores[name].sum())
    has_room = _has_room(scaling, risk)
    floors = _floors(scaling, unevenness(profiles[busiest].load))
    limits = {each.name: each.resources.limits.cpu for each in spec.containers}
    found = {}
    for name, request in scaling.requests.items():
        profile = with_pods(profiles[name], scaling.slots[:count], pods[:count], limits[name])
        slack = _SHARE_SLACK if len(scaling.requests) > 1 else _CLEARLY_OVER
        enough = has_room and request and _suffices(profile, request, slack, limits[name], risk)
        found[name] = profile, HpaEffect(floors[name], request if enough else None, notes)
    return found


def _change_notes(measured: CpuScaling, rescaled: CpuScaling, count: int) -> Iterator[Note]:
    if not count:
        return
    until = format_time((int(measured.slots[count - 1]) + 1) * SLOT)
    old, new = (each.pods[:count].mean() for each in (measured, rescaled))
    yield Note(
        "hpa-rescaled",
        f"Until {until} it ran {old:.1f} pods on average, where HPA {measured.autoscaler.name} as "
        f"it is now would run {new:.1f}. CPU usage until then is rescaled to that number of pods, "
        "in this row's figures, charts and backtest.",
    )
    seen, coming = (float(np.quantile(e.demand / e.pods, 0.99)) for e in (measured, rescaled))
    if coming > _MORE_LOAD * seen:
        yield Note(
            "hpa-more-load",
            f"A busy pod now takes {describe('cpu', round(coming, 3))} of CPU load, and the "
            f"history shows {describe('cpu', round(seen, 3))}. Memory is not lowered until it has "
            "been measured under the new load.",
        )


def _has_room(scaling: CpuScaling, risk: float) -> bool:
    """Whether the HPA adds pods before their requests run out, and has the replicas to do so."""
    request = sum(scaling.requests.values())
    if scaling.scale_out_usage > request * _ROUNDING:
        return False
    at_maximum = scaling.demand / scaling.autoscaler.max_replicas
    overloaded = scaling.demand / scaling.pods > request * _CLEARLY_OVER
    return bool(
        np.mean(at_maximum > scaling.scale_out_usage) <= max(risk, _LAG_SHARE)
        and np.mean(at_maximum > request * _CLEARLY_OVER) <= risk
        and np.mean(at_maximum[scaling.last_day] > request * _CLEARLY_OVER) <= max(risk, _LAG_SHARE)
        and overloaded.mean() <= max(risk, _LAG_SHARE)
    )


def unevenness(load: SlotTotals) -> float:
    """Returns the busiest pod's usual usage over the pods' mean, or 1 if the load is about even."""
    known = (load.cores > 0) & ~np.isnan(load.top)
    ratios = load.top[known] * load.pods[known] / load.cores[known]
    usual = float(np.median(ratios)) if len(ratios) else 1
    return usual if usual >= _HOT_POD else 1


def _floors(scaling: CpuScaling, busiest_over_mean: float) -> dict[str, float]:
    """Returns each container's part of the most that a pod uses before new pods take load."""
    fewest = scaling.replicas(scaling.scale_out_usage)
    bursts = scaling.demand / np.append(fewest[0], fewest[:-1])
    level = busiest_over_mean * max(scaling.scale_out_usage, float(bursts.max()))
    needs_all = level >= _NEARLY_ALL * sum(scaling.requests.values())
    total, floors = float(scaling.demand.sum()), {}
    for name, request in scaling.requests.items():
        part = level * float(scaling.cores[name].sum()) / total if total else 0
        floors[name] = request if needs_all and part * _SHARE_SLACK >= request else part
    return floors


def _suffices(
    profile: Profile, request: float, slack: float, limit: float | None, risk: float
) -> bool:
    """Whether a container's request is free of the shortages that more pods do not cure.

    Those are too small a part of its pod's request, throttling, a hot pod and short spikes.
    """
    load, risk_with_lag = profile.load, max(risk, _LAG_SHARE)
    hours, means = load.slots // SLOTS_PER_HOUR, load.cores / load.pods
    short = means * throttling_factors(profile.throttling, hours) > request * slack
    if limit:
        short |= means >= AT_LIMIT * limit
    hot = _is_uneven(profile, means) & (load.top > request * _CLEARLY_OVER)
    lately = load.slots > load.slots[-1] - 24 * SLOTS_PER_HOUR
    samples = profile.pooled.totals()
    spikes = samples[request * _SPIKE * slack < BUCKET_CORES].sum() / samples.sum()
    return bool(max(short.mean(), hot.mean(), hot[lately].mean(), spikes) <= risk_with_lag)


def _is_uneven(profile: Profile, means: Floats) -> Mask:
    """Marks the slots in which one pod took clearly more than its share of the load."""
    load, busiest = profile.load, profile.busiest
    uneven = load.top > _SPIKE * means
    if len(busiest.hours):
        row = np.repeat(np.arange(len(busiest.hours)), busiest.sizes)
        work = np.bincount(row, BUCKET_CORES[busiest.buckets] * busiest.counts)
        hours, at = np.unique(load.slots // SLOTS_PER_HOUR, return_inverse=True)
        top = np.interp(hours, busiest.hours, work / np.bincount(row, busiest.counts))
        uneven |= (top > _HOT_POD * np.bincount(at, means) / np.bincount(at))[at]
    return np.asarray(uneven)
