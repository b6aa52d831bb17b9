"""The sizes that an estimate gives, by the very steps and bounds of a recommendation."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from trimtab.base.resources import MI, RESOURCES, SIDES, Amounts, Resource, Resources
from trimtab.base.times import DAY, Span
from trimtab.features.apply.logic.desired import resized
from trimtab.features.recommend.logic.bounds.caps import QuotaLedger
from trimtab.features.recommend.logic.workloads import Surroundings, plan_workload
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.admission import smallest_request
from trimtab.k8s.crds.automation import ContainerAutomation
from trimtab.k8s.incidents import with_health
from trimtab.k8s.pods import qos_class
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Container, OomKill
from trimtab.operator.automation.logic.forecast import Outlook
from trimtab.operator.automation.logic.inputs import Case, Sizes
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.evidence import Findings, gather_evidence
from trimtab.usage.profile import Profile

Held = Mapping[str, ContainerAutomation]  # by container


def figures(
    case: Case, held: Held, cpu: Mapping[str, float], now: int
) -> dict[str, Recommendation]:
    """`cpu` takes the place of the daily estimate, for the containers that it names."""
    settings = case.settings
    if settings.limits == "fit" and any(e.hurt_below.limits != Amounts() for e in held.values()):
        settings = replace(settings, limits="raise")
    window = next((each.window for each in case.outlooks.values()), Span(now - DAY, now + 1))
    findings = [
        _findings(case, each, window, held.get(each.name), cpu.get(each.name))
        for each in case.workload.spec.containers
    ]

    def planned(namespace: Namespace) -> dict[str, Recommendation]:
        around = Surroundings(namespace, case.nodes, QuotaLedger(namespace))
        rows = plan_workload(case.workload, findings, around, settings).rows
        return {row.container: row for row in rows}

    rows = planned(case.namespace)
    if any(note.code == "quota" for row in rows.values() for note in row.notes):
        # A quota stops a rise. What neighbours take of it is no reason to fall.
        needs = planned(structs.replace(case.namespace, quotas=()))
        rows |= {n: _keeping(case, rows[n], e, needs[n].recommended) for n, e in held.items()}
    return rows | {n: _keeping(case, rows[n], e, e.hurt_below) for n, e in held.items()}


def _keeping(
    case: Case, row: Recommendation, held: ContainerAutomation, floor: Resources
) -> Recommendation:
    """It does not fall below `floor`, and does not rise for its sake."""
    size = row.recommended
    for r in RESOURCES:
        least = [min(held.running[side][r] or 0, floor[side][r] or 0) for side in SIDES]
        request, limit = size.requests[r], size.limits[r]
        if limit and limit < max(least):
            limit = max(least)
            ratios = filter(None, (each.max_ratio[r] for each in case.namespace.limit_ranges))
            least[0] = max([least[0], *(smallest_request(r, limit, each) for each in ratios)])
        size = size.replace(r, max(request or 0, least[0]) or request, limit)
    return structs.replace(row, recommended=size)


def _findings(
    case: Case,
    container: Container,
    window: Span,
    held: ContainerAutomation | None,
    cpu: float | None,
) -> Findings:
    kills: tuple[OomKill, ...] = ()
    if held and held.killed:
        kills = (OomKill("", "", container.name, 0, held.killed.time, held.killed.size or None),)
    subject = Subject(with_health(case.workload, window.end), container, window, kills)
    outlook = case.outlooks.get(container.name) or Outlook(
        window, gather_evidence(subject, Profile())
    )
    wanted = Amounts(cpu).otherwise(outlook.daily)
    floor = held.hurt_below.requests if held else Amounts()
    amounts = Amounts.of(lambda r: None if (a := wanted[r]) is None else max(a, floor[r] or 0))
    return Findings(subject, outlook.evidence, Estimate(amounts))


def in_its_class(case: Case, sizes: Sizes) -> Sizes:
    """No resize may make a Burstable pod Guaranteed, so one request stays just under its limit."""
    if qos_class(case.spec) == "Guaranteed" or qos_class(resized(case.spec, sizes)) != "Guaranteed":
        return sizes
    steps: dict[Resource, float] = {"cpu": 0.001, "memory": MI}
    for name, size in sizes.items():
        for resource, step in steps.items():
            was = case.template[name]
            if any(size[side][resource] != was[side][resource] for side in SIDES):
                request = round((size.requests[resource] or 0) - step, 3)
                if was.requests[resource] != was.limits[resource] and request > 0:
                    return {**sizes, name: size.replace(resource, request, size.limits[resource])}
    return sizes
