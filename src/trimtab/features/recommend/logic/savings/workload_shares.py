"""Gives each workload's share of a saved report, also where the rows were saved without it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from trimtab.base.grouping import group_by
from trimtab.base.resources import RESOURCES, Amounts, Resources
from trimtab.features.recommend.logic.savings.prices import monthly_cost
from trimtab.features.recommend.model.report import Member, Recommendation, Report, WorkloadShare
from trimtab.k8s.pods import pod_requests
from trimtab.k8s.workloads import Container, PodSpec


def workload_shares(
    cluster: Report | Member, rows: Iterable[Recommendation]
) -> Iterator[tuple[Recommendation, WorkloadShare]]:
    """Yields one row of each workload of a cluster, with the workload's share of the totals."""
    for own in group_by(rows, lambda row: (row.namespace, row.kind, row.workload)).values():
        yield own[0], own[0].share or _from_containers(cluster, own)


def prices_of(cluster: Report | Member) -> Amounts:
    """Returns the prices in a report's settings, with None for any that is not a number."""
    given = (cluster.settings.get(f"{resource}_price") for resource in RESOURCES)
    return Amounts(*(each if isinstance(each, int | float) else None for each in given))


def _from_containers(cluster: Report | Member, rows: Sequence[Recommendation]) -> WorkloadShare:
    """Works out a share from the template alone: without overhead, resizes or running hours."""
    pods = rows[0].replicas
    before, after = pod_of(rows, current_requests), pod_of(rows, applied_requests)
    if cluster.totals.current == Amounts():
        return WorkloadShare(current=Amounts(), recommended=after, pods=pods)
    saved = Amounts.of(lambda r: ((before[r] or 0) - (after[r] or 0)) * (pods or 0))
    monthly = None if pods is None else monthly_cost(saved, prices_of(cluster))
    return WorkloadShare(current=before, recommended=after, pods=pods, monthly=monthly)


def current_requests(row: Recommendation) -> Amounts:
    return row.current.requests


def applied_requests(row: Recommendation) -> Amounts:
    """Returns a container's requests after `apply`, which cannot change an injected container."""
    return (row.current if row.role == "injected" else row.recommended).requests


def pod_of(
    rows: Iterable[Recommendation],
    requests: Callable[[Recommendation], Amounts],
    overhead: Amounts | None = None,
) -> Amounts:
    """Returns what a pod made of one workload's rows requests, as the scheduler counts it."""
    containers = (
        Container(
            row.container, Resources(requests(row)), "main" if row.role == "injected" else row.role
        )
        for row in sorted(rows, key=lambda row: row.position)
    )
    summed = pod_requests(PodSpec(tuple(containers), overhead=overhead or Amounts()))
    return Amounts.of(lambda resource: summed[resource] or 0)
