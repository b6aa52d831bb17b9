"""Tunes every workload of a scan, ranks the proposals, and says why the other HPAs have none."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from trimtab.base.grouping import group_by
from trimtab.base.resources import Amounts
from trimtab.features.autoscale.logic.advice import MinAvailablePdb, TuningSettings, advise
from trimtab.features.autoscale.logic.tuning import hourly_cost
from trimtab.features.autoscale.model import Tuning, UntunedHpa
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.logic.savings.headline import with_headline
from trimtab.features.recommend.model.report import Recommendation, Savings
from trimtab.k8s.workloads import Owner
from trimtab.sizing.hpa.metrics import MetricError

NO_HPA = "it has no HPA"
NO_CPU_TARGET = "no HPA scales it on CPU"
_NOT_SCANNED = "its workload does not exist, or could not be read"

WorkloadKey = tuple[str, Owner]  # with its namespace


class ScannedCluster(NamedTuple):
    """What was read of the selected workloads, their PDBs and their HPAs."""

    rows: Sequence[Recommendation]
    examined: Mapping[WorkloadKey, ExaminedWorkload]  # lacks the workloads that the scan skipped
    pdbs: Mapping[str, Sequence[MinAvailablePdb] | None]  # by namespace
    hpas: Mapping[tuple[str, str], Owner]  # each HPA's target, by the HPA's namespace and name
    hpas_known: bool


def rank(
    scanned: ScannedCluster, settings: TuningSettings, prices: Amounts
) -> tuple[list[Tuning], list[UntunedHpa]]:
    """Returns the proposals, with the largest saving first, and the workloads that have none."""
    tunings, untuned = [], []
    hpa_of = {(namespace, target): name for (namespace, name), target in scanned.hpas.items()}
    in_pod_order = sorted(scanned.rows, key=lambda row: row.position)
    workloads = group_by(in_pod_order, lambda row: (row.namespace, Owner(row.kind, row.workload)))
    for (namespace, key), rows in sorted(workloads.items()):
        name = hpa_of.get((namespace, key))
        if examined := scanned.examined.get((namespace, key)):
            hpas = examined.workload.autoscalers
            name = hpas[0].name if len(hpas) == 1 else None
            try:
                tunings.append(_tune(examined, rows, scanned, settings))
                continue
            except MetricError as error:
                reason = str(error)
        else:  # the note is about its Policy, an annotation or its history
            message = rows[0].notes[0].message.removesuffix(".")
            reason = message[0].lower() + message[1:]
        untuned.append(UntunedHpa(namespace=namespace, name=name, workload=str(key), reason=reason))
    # A proposal that ends an overload may cost more. It still comes before HPAs that stay as is.
    tunings.sort(key=lambda e: (e.proposed == e.current, -hourly_cost(e.savings.requests, prices)))
    return tunings, untuned


def _tune(
    examined: ExaminedWorkload,
    rows: Sequence[Recommendation],
    scanned: ScannedCluster,
    settings: TuningSettings,
) -> Tuning:
    workload = examined.workload
    if not workload.autoscalers:
        raise MetricError(NO_HPA if scanned.hpas_known else "not every HPA could be listed")
    return advise(examined, rows, scanned.pdbs.get(workload.namespace, []), settings)


def without_workload(scanned: ScannedCluster) -> Iterator[UntunedHpa]:
    """Yields the HPAs that scale none of the scanned workloads."""
    workloads = {(row.namespace, Owner(row.kind, row.workload)) for row in scanned.rows}
    attached = {
        (namespace, hpa.name)
        for (namespace, _), examined in scanned.examined.items()
        for hpa in examined.workload.autoscalers
    }
    for (namespace, name), key in sorted(scanned.hpas.items()):
        if (namespace, name) not in attached and (namespace, key) not in workloads:
            yield UntunedHpa(namespace=namespace, name=name, workload=str(key), reason=_NOT_SCANNED)


def in_currency(tuning: Tuning, currency: str | None) -> Tuning:
    """Returns the proposal with the currency that its money is in."""
    return structs.replace(tuning, savings=structs.replace(tuning.savings, currency=currency))


def total_savings(tunings: Sequence[Tuning], prices: Amounts) -> Savings:
    """Adds up the proposals' savings. The total is unknown if nothing was tuned."""
    if not tunings:
        return Savings()
    cores = sum(each.savings.requests.cpu or 0 for each in tunings)
    memory = sum(each.savings.requests.memory or 0 for each in tunings)
    monthly = sum(each.savings.monthly or 0 for each in tunings)
    total = Savings(
        requests=Amounts(round(cores, 3), round(memory)),
        monthly=None if prices.cpu is None else round(monthly, 2),
        currency=tunings[0].savings.currency,
    )
    return with_headline(total)
