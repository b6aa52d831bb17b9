"""Judges a measurement. What could not be measured or checked never counts as within budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from msgspec import structs

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import MI, RESOURCES, Resource, label
from trimtab.features.gate.logic import baseline
from trimtab.features.gate.logic.constraints import FIELDS
from trimtab.features.gate.logic.spelling import in_text, unique_names
from trimtab.features.gate.model import Budgets, Comparison, GateSummary, Measured, Verdict

_FORGIVABLE = ("unreached", "unmatched", "empty-namespace")  # by `allow_partial`
_MOST_HINTS = 20  # each compares a name with all the others


@dataclass(frozen=True)
class Standard:
    budgets: Budgets = field(default_factory=dict)
    baseline: Sequence[Measured] | None = None
    tolerance: float = 0.2
    allow_partial: bool = False


def judge(measured: GateSummary, standard: Standard) -> GateSummary:
    if measured.verdict == "skipped":
        return measured
    budgets, containers = standard.budgets, measured.containers
    pairs = zip(unique_names(containers), containers, strict=True)
    # System containers are there whatever the namespace, so they count only where a budget asks.
    named = {
        name: each
        for name, each in sorted(pairs, key=lambda pair: pair[0])
        if each.kind != "system" or each.container in budgets
    }
    comparisons = list(_against_budgets(named, budgets))
    gaps = [*measured.gaps, *_unreached(measured.unreached), *_unmatched(named, budgets)]
    notes = [*measured.notes, *_half_measured(named, budgets)]
    if not named:
        advice = "check the namespace, and that its pods ran for 30 s or more"
        gaps.insert(0, Note("no-data", f"no container was measured; {advice}"))
    elif standard.baseline is not None:
        compared, differences = baseline.compare(named, standard.baseline, standard.tolerance)
        comparisons += compared
        notes += differences
        if not compared:
            message = "the baseline has none of these containers; check that it is the right file"
            gaps.append(Note("unrelated-baseline", message))
    if not budgets and standard.baseline is None:
        notes.append(Note("unchecked", "nothing was checked; give --constraints or --baseline"))
    verdict: Verdict = "passed"
    if any(each.violation for each in comparisons):
        verdict = "failed"
    elif not all(standard.allow_partial and comparisons and g.code in _FORGIVABLE for g in gaps):
        verdict = "incomplete"
    return structs.replace(
        measured,
        verdict=verdict,
        comparisons=tuple(comparisons),
        gaps=tuple(gaps),
        notes=tuple(notes),
    )


def empty_namespaces(names: Sequence[str], containers: Sequence[Measured]) -> Iterator[Note]:
    """Those that the others' containers would hide. If all are empty, `judge` says so."""
    found = {each.namespace for each in containers if each.kind == "container"}
    if found and (empty := sorted(set(names) - found)):
        message = f"no container was measured in the namespace {some_of(empty)}; check -n"
        yield Note("empty-namespace", message)


def failure_text(summary: GateSummary) -> str:
    """clusterloader2's error."""
    texts = summary.violations
    return f"resource constraints: {len(texts)} constraints violated: [{' '.join(texts)}]"


def _limit(each: Measured, budgets: Budgets, resource: Resource) -> float | None:
    limits = (budgets[name][resource] for name in each.budget_names if name in budgets)
    return min(filter(None, limits), default=None)


def _against_budgets(named: Mapping[str, Measured], budgets: Budgets) -> Iterator[Comparison]:
    for name, each in named.items():
        for resource in RESOURCES:
            if (limit := _limit(each, budgets, resource)) and (figures := each[resource]):
                used = figures.p99
                scale, unit = (1, "CPU") if resource == "cpu" else (MI, "MB of memory")
                share = f"{in_text(used / scale)}/{in_text(limit / scale)}"
                violation = f"container {name} is using {share} {unit}" if used > limit else None
                yield Comparison("budget", each.namespace, name, resource, used, limit, violation)


def _unmatched(named: Mapping[str, Measured], budgets: Budgets) -> Iterator[Note]:
    seen = {(n, r) for e in named.values() for n in e.budget_names for r in RESOURCES if e[r]}
    names = {name for name, _ in seen}
    hints = 0
    for name, budget in budgets.items():
        if name not in names:
            hints += 1
            close = get_close_matches(name.lower(), names, 1) if hints <= _MOST_HINTS else []
            advice = f"did you mean {close[0]}?" if close else "check its name, or remove it"
            yield Note("unmatched", f"the budget of {name} matches no container; {advice}")
            continue
        for resource in RESOURCES:
            if budget[resource] and (name, resource) not in seen:
                message = f"the {FIELDS[resource]} of {name} has no readings; use a longer run"
                yield Note("unmatched", message)


def _half_measured(named: Mapping[str, Measured], budgets: Budgets) -> Iterator[Note]:
    for resource in RESOURCES:
        if names := [
            n for n, e in named.items() if not e[resource] and _limit(e, budgets, resource)
        ]:
            yield Note("no-readings", f"no {label(resource)} readings of {some_of(names)}")


def _unreached(reasons: Mapping[str, str]) -> Iterator[Note]:
    if nodes := list(reasons):
        message = f"could not sample {some_of(nodes, 20)}. {nodes[0]}: {reasons[nodes[0]]}"
        yield Note("unreached", message)
