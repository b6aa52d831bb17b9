"""Reduces a container's history to a forecast, and counts how often usage exceeded requests."""

from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.resources import Amounts, Resource
from trimtab.base.times import DAY, HOUR, Span
from trimtab.k8s.crds.automation import ObservedRisk
from trimtab.k8s.workloads import OomKill, Workload
from trimtab.sizing.estimates import Subject
from trimtab.sizing.evidence import Evidence, gather_evidence
from trimtab.sizing.risk.estimator import EstimateTask, estimate_amounts
from trimtab.sizing.risk.series import SeriesReader, SlotSeries, cpu_series
from trimtab.sizing.settings import Risk
from trimtab.usage.profile import SLOT, Profile


class UsageForecast(NamedTuple):
    """A container's usage estimates and evidence, kept by automation between sizing passes."""

    window: Span
    evidence: Evidence
    oom_kills: tuple[OomKill, ...] = ()
    daily: Amounts = Amounts()  # the estimate of the Policy's own strategy and horizon
    hourly_cpu: float | None = None
    uncounted: dict[Resource, SlotSeries] | None = None  # usage since the last count of outcomes
    scaling: tuple[object, ...] | None = None  # the workload's `scaling_of` when it was made

    def is_for(self, workload: Workload) -> bool:
        """Whether the workload's pods still share its load as they did when this was made."""
        return self.scaling in (None, scaling_of(workload))


def scaling_of(workload: Workload) -> tuple[object, ...]:
    """Returns the settings that decide how much load each of a workload's pods takes under HPAs."""
    requests = [each.resources.requests.cpu for each in workload.spec.containers]
    return tuple(
        (each.metrics, each.min_replicas, each.max_replicas, requests)
        for each in workload.autoscalers
        if any(metric.of_resource and metric.name == "cpu" for metric in each.metrics)
    )


def forecast_usage(
    subject: Subject, profile: Profile, risk: Risk, *, hourly: bool, counted: ObservedRisk | None
) -> UsageForecast:
    """Builds a forecast from a Profile. The caller fills in `daily`, from the sizing pass."""
    hourly_cpu = None
    if hourly and not subject.runs_to_completion:
        # A horizon of one hour covers a peak that came at this time of day on recent days.
        next_hour = Risk(risk.cpu_risk, risk.memory_risk, HOUR)
        if cpu := SeriesReader(profile, batch=False).cpu(profile):
            task = EstimateTask(profile, [cpu], next_hour, subject.window.end, subject)
            hourly_cpu = estimate_amounts([task])[0].cpu
    uncounted = _usage_since(counted.until, subject, profile) if counted else None
    evidence, scaling = gather_evidence(subject, profile), scaling_of(subject.workload)
    return UsageForecast(
        subject.window, evidence, subject.oom_kills, Amounts(), hourly_cpu, uncounted, scaling
    )


def _usage_since(since: int, subject: Subject, profile: Profile) -> dict[Resource, SlotSeries]:
    recent = profile.cut(Span(since // HOUR * HOUR, subject.window.end + HOUR))
    found: dict[Resource, SlotSeries] = {"memory": SlotSeries(*recent.memory_peaks())}
    if cpu := cpu_series(recent, batch=subject.runs_to_completion):
        found["cpu"] = cpu
    # Copies, since a view would keep the whole Profile alive.
    return {r: SlotSeries(slots.copy(), values.copy()) for r, (slots, values) in found.items()}


def count_outcomes(
    counted: ObservedRisk | None, forecast: UsageForecast, requests: Amounts
) -> ObservedRisk:
    """Returns `counted` plus the new CPU periods and memory days, and those over `requests`."""
    until = forecast.window.end // SLOT * SLOT
    if not counted:
        return ObservedRisk(until + SLOT)  # the current period began at another size
    if until <= counted.until or forecast.uncounted is None:
        return counted
    new = replace(counted, until=until)
    for resource, (slots, values) in forecast.uncounted.items():
        fresh = (slots >= counted.until // SLOT) & (slots < until // SLOT)
        if (request := requests[resource]) and fresh.any():
            over = values[fresh] > request
            if resource == "cpu":
                new = replace(
                    new,
                    cpu_periods=new.cpu_periods + len(over),
                    cpu_periods_over=new.cpu_periods_over + int(over.sum()),
                )
            else:
                days = slots[fresh] // (DAY // SLOT)
                seen, bad = (set(each.tolist()) for each in (days, days[over]))
                new = replace(
                    new,
                    memory_days=new.memory_days + len(seen - {new.last_day}),
                    memory_days_over=new.memory_days_over + len(bad - {new.last_day_over}),
                    last_day=max(seen),
                    last_day_over=max(bad, default=new.last_day_over),
                )
    return new
