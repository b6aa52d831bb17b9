"""Counts how often a container exceeded its requests since its pods got them, day by day."""

import numpy as np
from msgspec import structs

from trimtab.base.grouping import group_by
from trimtab.base.resources import Amounts
from trimtab.base.series import Array, Floats
from trimtab.base.times import DAY, HOUR, MINUTE, Span, to_datetime
from trimtab.k8s.workloads import Container, Pod
from trimtab.sizing.estimates import Subject
from trimtab.sizing.evidence import throttled_time
from trimtab.sizing.model import TrackRecord
from trimtab.sizing.risk.series import sized_histograms, throttling_factors
from trimtab.sizing.settings import Risk
from trimtab.usage.profile import BUCKET_CORES, SLOT, SLOTS_PER_HOUR, Profile, cut_slots

MOST_OOM_KILLS = 5  # whose times a row keeps


def track_record(
    subject: Subject, profile: Profile, template: Container, risk: Risk | None
) -> TrackRecord:
    """Returns a container's record. `template` has its defaults, and `risk` is its own, if any."""
    sizes = _pods_by_requests(subject)
    least = Amounts.of(lambda r: min((each[r] or 0 for each in sizes), default=0) or None)
    oom_kills = [each.time for each in subject.oom_kills if subject.window.holds(each.time)]
    record = TrackRecord(
        oom_kills=tuple(map(to_datetime, oom_kills[-MOST_OOM_KILLS:])),
        requests=least if sizes and least != template.resources.requests else None,
        pods_differ=len(sizes) > 1,
        risk=Amounts(risk.cpu_risk, risk.memory_risk) if risk else None,
    )
    if not sizes or profile.empty:
        return record
    start = -(-max(_sized_since(subject, sizes), subject.window.start) // HOUR) * HOUR
    if (days := -(-(subject.window.end - 1 - start) // DAY)) <= 0:
        return record
    span = Span(start, start + days * DAY)
    observed, over = _cpu_by_hour(subject, profile, least.cpu or 0, span)
    throttling = cut_slots(profile.throttling, span, HOUR)
    throttled = ""
    if len(throttling.hours):
        throttled = _minutes_a_day(_by_hour(throttling.hours, throttled_time(throttling), span))
    return structs.replace(
        record,
        start=to_datetime(start),
        cpu_minutes=_minutes_a_day(observed),
        cpu_over="" if over is None else _minutes_a_day(over),
        throttled=throttled,
        memory_over=_memory_by_day(subject, profile, least.memory, span),
    )


def _pods_by_requests(subject: Subject) -> dict[Amounts, list[Pod]]:
    """Groups the active pods by the container's requests. A Job's are those like its latest."""
    workload, name = subject.workload, subject.container.name
    pods = [
        (container.resources.requests, pod)
        for pod in workload.pods
        if pod.active or workload.batch
        for container in pod.spec.containers
        if container.name == name
    ]
    if pods and workload.batch:
        latest, _ = max(pods, key=lambda each: each[1].created)
        pods = [each for each in pods if each[0] == latest]
    grouped = group_by(pods, lambda each: each[0])
    return {size: [pod for _, pod in pairs] for size, pairs in grouped.items()}


def _sized_since(subject: Subject, sizes: dict[Amounts, list[Pod]]) -> int:
    """Returns a time after which no sample is from before the pods' present requests.

    By then each present size had a pod, every in-place resize was made, and the earlier pods,
    whose requests are not on record, had ended.
    """
    pods = [pod for each in sizes.values() for pod in each]
    created = (min(pod.created for pod in each) for each in sizes.values())
    changed = max(*created, *(pod.resized_at for pod in pods))
    present = {pod.name for pod in pods}
    ends = (
        spans[-1].end
        for name, spans in subject.sampled.items()
        if name not in present and spans and spans[0].start < changed
    )
    # A StatefulSet's pods keep their names, so only their ages show when the last was replaced.
    reused = (
        pod.created
        for pod in pods
        if (spans := subject.sampled.get(pod.name)) and spans[0].start < min(changed, pod.created)
    )
    return max((changed, *ends, *reused))


def _cpu_by_hour(
    subject: Subject, profile: Profile, request: float, span: Span
) -> tuple[Floats, Floats | None]:
    """Returns each hour's milliseconds with samples, and those above the request if any were.

    Usage is judged as sizing and backtests judge it.
    """
    load = cut_slots(profile.load, span)
    hours = load.slots // SLOTS_PER_HOUR
    observed = _by_hour(hours, load.observed, span)
    if not request:
        return observed, None
    if subject.hpa.enough_cpu:  # the request is for the average pod
        demand = load.cores / load.pods * throttling_factors(profile.throttling, hours)
        return observed, _by_hour(hours, load.observed * (demand > request), span)
    histograms = sized_histograms(profile, batch=subject.runs_to_completion).cut(span)
    bounds = request / throttling_factors(profile.throttling, histograms.hours)
    if not np.count_nonzero(reached := histograms.peaks > bounds):
        return observed, None
    first_over = np.where(reached, BUCKET_CORES.searchsorted(bounds, "right"), len(BUCKET_CORES))
    is_over = histograms.buckets >= first_over.astype(np.uint16).repeat(histograms.sizes)
    firsts = histograms.sizes.cumsum(dtype=np.int64) - histograms.sizes
    over, samples = (
        np.add.reduceat(counts, firsts, dtype=np.int64)
        for counts in (histograms.counts * is_over, histograms.counts)
    )
    return observed, observed * _by_hour(histograms.hours, over / samples, span)


def _by_hour(hours: Array, amounts: Array, span: Span) -> Floats:
    return np.asarray(np.bincount(hours - span.start // HOUR, amounts, span.length // HOUR), float)


def _minutes_a_day(by_hour: Floats) -> str:
    minutes = (by_hour.reshape(-1, DAY // HOUR).sum(axis=1) / MINUTE).round(1).tolist()
    return " ".join([f"{each:g}" for each in minutes]) if any(minutes) else ""


def _memory_by_day(subject: Subject, profile: Profile, request: float | None, span: Span) -> str:
    if not request:
        return ""
    slots, peaks = cut_slots(profile.memory_peaks(), span)
    if (without_cache := subject.memory.peak_without_cache) is not None:
        peaks = np.minimum(peaks, without_cache)  # a request need not cover page cache
    edges = slots.searchsorted(np.arange(span.start // SLOT, span.end // SLOT + 1, DAY // SLOT))
    marks = np.where(sampled := edges[1:] > edges[:-1], "0", "-")
    if len(slots):
        marks[sampled] = np.where(
            np.maximum.reduceat(peaks, edges[:-1][sampled]) > request, "1", "0"
        )
    # An OOM-killed container needed more than it had, whatever its samples show.
    oom_kills = (each.time for each in subject.oom_kills if subject.window.holds(each.time))
    marks[[(time - span.start) // DAY for time in oom_kills if span.holds(time)]] = "1"
    return "".join(marks.tolist())
