"""Chooses the starved and OOM-killed workloads that the operator's metrics name."""

from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.crds.automation import AutomationStatus

MAX_LISTED = 1000  # each is a series in Prometheus, and may be an alert
_STATES = ("oom-killed", "starved")  # the more urgent first


class WorkloadAtRisk(NamedTuple):
    """The labels of one series of `trimtab_workload_at_risk`."""

    namespace: str
    kind: str
    workload: str
    state: str


def at_risk(workloads: Iterable[Sequence[Recommendation]]) -> list[WorkloadAtRisk]:
    """Returns the starved or OOM-killed workloads, given the rows of each; most urgent first."""
    found = []
    for rows in workloads:
        if state := next((s for s in _STATES if any(row.status == s for row in rows)), None):
            found.append(WorkloadAtRisk(rows[0].namespace, rows[0].kind, rows[0].workload, state))
    return sorted(found, key=lambda each: (_STATES.index(each.state), each))


def left_to_automation(status: AutomationStatus | None) -> bool:
    """Whether automation is free to give an automated workload's pods what they need.

    A row's status is that of the template, which automation never changes, so it would otherwise
    be reported long after the pods were resized. `status` is None before the first decision.
    """
    if status is None:
        return True
    capped = any(each.killed and each.killed.capped for each in status.containers)
    return not (status.stands_back or status.at_ceiling or capped)


def listed(namespaces: Iterable[Sequence[WorkloadAtRisk]]) -> list[WorkloadAtRisk]:
    """Takes workloads from each namespace in turn up to the limit, so none crowds out another."""
    turns = zip_longest(*filter(None, namespaces))
    return list(islice((each for turn in turns for each in turn if each), MAX_LISTED))
