"""Makes a report's rows from the operator's Recommendations and the live workloads.

Current requests, replicas and HPAs always come from the cluster. A Recommendation gives the new
figures only while it describes the workload as it is now.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast, get_args

from msgspec import structs

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import SIDES, Amounts, Resource, Resources, parse_amount
from trimtab.base.times import MINUTE, format_duration, format_time, parse_time
from trimtab.features.recommend.logic.hpa import HpaConstraints
from trimtab.features.recommend.logic.workloads import SizedWorkload, skip_workload
from trimtab.features.recommend.model.report import Recommendation, Report, Status
from trimtab.k8s.crds.recommendations import (
    OUTDATED_AFTER,
    ContainerFigures,
    Quantities,
    RecommendationObject,
    SizingStatus,
)
from trimtab.k8s.pods import as_admitted, pod_requests, with_defaults
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload
from trimtab.sizing.model import Usage

PUBLISHED = "published"  # the code of the note that gives the age of a row's figures

# By the code of a row's note: what the report says about all the workloads that have it.
_SUMMARIES = {
    "no-recommendation": "There is no Recommendation for {}.",
    "workload-changed": "No figures are shown for {}: changed since the operator's last sizing.",
    "recommendation-not-ready": "The Recommendation is not ready, and gives no patch, for {}.",
    "stale-recommendation": "The Recommendation is stale, and gives no patch, for {}.",
}
_MISSING = Note(
    "no-recommendation",
    "It has no Recommendation that can be read: it may be new, or its Policy may be invalid or "
    "have the mode Ignore.",
)
_NOT_LISTED = Note(
    "no-recommendation", "Its Recommendation was not read: that needs `list` on recommendations."
)
_HEAP = Note(
    "change-at",
    "Its memory must change together with its heap: use status.patches of its Recommendation.",
)
_NO_PATCH = Note("change-at", "Wait until the operator has renewed its Recommendation.")


def published_workloads(
    namespace: Namespace,
    workloads: Sequence[Workload],
    listed: Sequence[RecommendationObject] | None,
    now: int,
) -> Iterator[tuple[SizedWorkload, int | None]]:
    """Yields each workload's rows, and the time of their figures if they have any."""
    by_name = {(each.spec.workload.kind, each.spec.workload.name): each for each in listed or ()}
    for workload in workloads:
        found = by_name.get((workload.kind.partition(".")[0], workload.name))
        why = _NOT_LISTED if listed is None else _MISSING
        unsized = skip_workload(workload, namespace, why)
        if not (found and found.status.updated):
            yield unsized, None
            continue
        try:
            yield _as_published(workload, namespace, unsized, found, now)
        except InputError:  # Someone has edited a quantity or the time by hand.
            yield unsized, None


def _as_published(
    workload: Workload,
    namespace: Namespace,
    unsized: SizedWorkload,
    found: RecommendationObject,
    now: int,
) -> tuple[SizedWorkload, int | None]:
    status, updated = found.status, parse_time(found.status.updated or "")
    when = f"{age(updated, now)} ago, at {format_time(updated)}"
    doubts = list(_doubts(status, updated, now))

    def changed(what: str) -> tuple[SizedWorkload, None]:
        message = f"{what} since the operator sized it {when}, so those figures are not shown."
        outdated = skip_workload(workload, namespace, Note("workload-changed", message))
        rows = [structs.replace(row, notes=(*row.notes, *doubts)) for row in outdated.rows]
        return outdated._replace(rows=rows), None

    if workload.uid and found.spec.workload.uid not in (None, workload.uid):
        return changed("It was deleted and created again")
    figures = {each.name: each for each in status.containers}
    sized_from = {name: _resources(each.current) for name, each in figures.items()}
    if sized_from != {row.container: row.current for row in unsized.rows}:
        return changed("Its containers or their resources have changed")
    rows = [_with_figures(row, figures[row.container]) for row in unsized.rows]
    rows, hpa_forbids = _under_hpas(workload, namespace, rows)
    action = "Convert" if any(row.conversions for row in rows) else "Patch"
    if hpa_forbids or status.action not in (action, "Manual", "None"):
        return changed("Its HPA has changed, or can no longer be read,")
    policy = f", under Policy {status.policy}" if status.policy else ""
    notes = [Note(PUBLISHED, f"The operator sized it {when}{policy}."), *doubts]
    resizes_heap = any(note.code == "heap-resized" for row in rows for note in row.notes)
    obstacles = [_NO_PATCH] if doubts else [_HEAP] * resizes_heap
    patchable = not obstacles and status.action != "Manual"
    rows = [
        structs.replace(
            row,
            notes=(*notes, *row.notes, *(obstacles if row.recommended != row.current else ())),
            target=row.target if patchable else None,
        )
        for row in rows
    ]
    return unsized._replace(rows=rows, recommended=_new_pod(workload, namespace, rows)), updated


def _doubts(status: SizingStatus, updated: int, now: int) -> Iterator[Note]:
    ready = next((each for each in status.conditions if each.type == "Ready"), None)
    if not ready or ready.status != "True":
        why = f": {ready.message.rstrip('.')}" if ready else ""
        yield Note("recommendation-not-ready", f"Its Recommendation is not ready{why}.")
    if now - updated > OUTDATED_AFTER:
        message = "Its Recommendation is stale; ask whether the operator still runs."
        yield Note("stale-recommendation", message)


def _with_figures(row: Recommendation, figures: ContainerFigures) -> Recommendation:
    usage = figures.usage
    return structs.replace(
        row,
        status=cast(Status, figures.state) if figures.state in get_args(Status) else "unknown",
        provisional=figures.provisional,
        recommended=_resources(figures.recommended),
        usage=Usage(
            cpu_p50=_amount("cpu", usage.cpu_p50),
            cpu_p95=_amount("cpu", usage.cpu_p95),
            cpu_max=_amount("cpu", usage.cpu_max),
            memory_max=_amount("memory", usage.memory_max),
            oom_kills=usage.oom_kills,
        ),
        notes=figures.notes,
    )


def _under_hpas(
    workload: Workload, namespace: Namespace, rows: Sequence[Recommendation]
) -> tuple[list[Recommendation], bool]:
    """Adds the conversions that the HPAs need now, and says whether an HPA forbids a change."""
    current = with_defaults(workload.spec, namespace.limit_ranges)
    hpas = HpaConstraints(workload, current, namespace, [row.usage for row in rows])
    pairs = list(zip(rows, current.containers, strict=True))
    converted = [
        structs.replace(row, conversions=hpas.conversions(container, row.recommended))
        for row, container in pairs
    ]
    return converted, any(
        row.recommended.requests[resource] != row.current.requests[resource]
        for row, container in pairs
        for resource in hpas.fixed_requests(container)
    )


def _new_pod(workload: Workload, namespace: Namespace, rows: Sequence[Recommendation]) -> Amounts:
    """Returns what a whole pod would request. No change to the template reaches an injector."""
    spec = as_admitted(workload.spec, namespace.limit_ranges)
    containers = tuple(
        each if each.injected else structs.replace(each, resources=row.recommended)
        for each, row in zip(spec.containers, rows, strict=True)
    )
    return pod_requests(structs.replace(spec, containers=containers))


def _amount(resource: Resource, text: str | None) -> float | None:
    return None if text is None else parse_amount(resource, text)


def _resources(quantities: Quantities) -> Resources:
    def amounts(texts: Mapping[Resource, str]) -> Amounts:
        return Amounts.of(lambda resource: _amount(resource, texts.get(resource)))

    return Resources(*(amounts(quantities.get(side, {})) for side in SIDES))


def age(updated: int, now: int) -> str:
    """Formats how old a Recommendation is, in whole minutes and at least one."""
    return format_duration(max(1, round((now - updated) / MINUTE)) * MINUTE, terms=2)


def summary_notes(sized: Sequence[SizedWorkload]) -> Iterator[Note]:
    """Yields a note for each reason why some workloads have no current Recommendation."""
    firsts = [each.rows[0] for each in sized if each.rows]
    for code, message in _SUMMARIES.items():
        rows = (row for row in firsts if any(note.code == code for note in row.notes))
        if names := sorted(f"{row.namespace}/{row.workload}" for row in rows):
            yield Note(code, message.format(some_of(names)))


def is_from_operator(report: Report) -> bool:
    """Says whether any of a report's figures are from Recommendations, and not from history."""
    clusters = report.cluster, *(each.cluster for each in report.members)
    return any(each.source == "operator" for each in clusters)


def require_history(report: Report, command: str) -> None:
    """Raises SourceError for a command that cannot work from the operator's Recommendations."""
    if is_from_operator(report):
        raise SourceError(
            f"`{command}` needs usage history, and no metrics store was found or reached; give "
            "--prometheus URL, or run `trimtab doctor`. Without a store, `trimtab recommend` shows "
            "the operator's Recommendations, and with `-o patch` their patches"
        )
