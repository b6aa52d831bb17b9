"""Checks a run against usage budgets and a baseline, and reports what it could not check."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from msgspec import structs

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import MI, RESOURCES, Resource, describe, label
from trimtab.features.gate.logic.clusterloader2 import in_text, unique_names
from trimtab.features.gate.logic.constraints import FIELDS, NOT_CARRIED_OUT, UNCHECKED_LIMIT
from trimtab.features.gate.model import GateSummary, LimitCheck, Measured, UsageBudgets, Verdict

_PARTIAL_GAPS = (
    UNCHECKED_LIMIT,
    "unreached",
    "unmatched",
    "empty-namespace",
)  # gaps that --allow-partial accepts
_MAX_HINTS = 20  # each "did you mean" compares a name with all the others

# An idle container doubles from one run to the next, and that is no regression.
_BASELINE_NOISE: dict[Resource, float] = {"cpu": 0.01, "memory": 4 * MI}
# Controllers end a pod's name with an ordinal, a time, or hashes that have no vowels.
_GENERATED_SUFFIX = re.compile(r"(?:-(?:[0-9]+|[bcdfghjklmnpqrstvwxz2456789]{5,10})){1,2}$")


@dataclass(frozen=True)
class PassCriteria:
    """Holds what a run is checked against: usage budgets, an earlier run, or both."""

    budgets: UsageBudgets = field(default_factory=dict)
    baseline: Sequence[Measured] | None = None
    tolerance: float = 0.2
    allow_partial: bool = False


def judge(measured: GateSummary, criteria: PassCriteria) -> GateSummary:
    """Returns the summary with its comparisons, gaps, notes and verdict filled in."""
    if measured.verdict == "skipped":
        return measured
    budgets, containers = criteria.budgets, measured.containers
    pairs = zip(unique_names(containers), containers, strict=True)
    # System containers belong to no namespace, so they count only if a usage budget names them.
    named = {
        name: each
        for name, each in sorted(pairs, key=lambda pair: pair[0])
        if each.kind != "system" or each.container in budgets
    }
    comparisons = list(_against_budgets(named, budgets))
    gaps = [*measured.gaps, *_unreached(measured.unreached), *_unmatched(named, budgets)]
    notes = [*measured.notes, *_missing_readings(named, budgets)]
    if not named:
        advice = "check the namespace, and that its pods ran for 30 s or more"
        gaps.insert(0, Note("no-data", f"no container was measured; {advice}"))
    elif criteria.baseline is not None:
        compared, differences = _against_baseline(named, criteria.baseline, criteria.tolerance)
        comparisons += compared
        notes += differences
        if not compared:
            message = "the baseline has none of these containers; check that it is the right file"
            gaps.append(Note("unrelated-baseline", message))
    if not budgets and criteria.baseline is None:
        notes.append(Note("unchecked", "nothing was checked; give --constraints or --baseline"))
    verdict: Verdict = "passed"
    if any(each.violation for each in comparisons):
        verdict = "failed"
    elif not all(criteria.allow_partial and comparisons and g.code in _PARTIAL_GAPS for g in gaps):
        verdict = "incomplete"
    return structs.replace(
        measured,
        verdict=verdict,
        comparisons=tuple(comparisons),
        gaps=tuple(gaps),
        notes=tuple(notes),
    )


def with_file_notes(measured: GateSummary, found: Sequence[Note]) -> GateSummary:
    """Returns the summary with a constraints file's notes, in place of any earlier file's."""
    gaps = [each for each in measured.gaps if each.code != UNCHECKED_LIMIT]
    notes = [each for each in measured.notes if each.code != NOT_CARRIED_OUT]
    for each in found:
        (gaps if each.code == UNCHECKED_LIMIT else notes).append(each)
    return structs.replace(measured, gaps=tuple(gaps), notes=tuple(notes))


def empty_namespaces(names: Sequence[str], containers: Sequence[Measured]) -> Iterator[Note]:
    """Yields a note on namespaces with no measured container, unless all are so (see `judge`)."""
    found = {each.namespace for each in containers if each.kind == "container"}
    if found and (empty := sorted(set(names) - found)):
        message = f"no container was measured in the namespace {some_of(empty)}; check -n"
        yield Note("empty-namespace", message)


def failure_text(summary: GateSummary) -> str:
    """Returns the violations in the words of clusterloader2's error."""
    texts = summary.violations
    return f"resource constraints: {len(texts)} constraints violated: [{' '.join(texts)}]"


def _limit(each: Measured, budgets: UsageBudgets, resource: Resource) -> float | None:
    limits = (budgets[name][resource] for name in each.budget_names if name in budgets)
    return min(filter(None, limits), default=None)


def _against_budgets(named: Mapping[str, Measured], budgets: UsageBudgets) -> Iterator[LimitCheck]:
    for name, each in named.items():
        for resource in RESOURCES:
            if (limit := _limit(each, budgets, resource)) and (figures := each[resource]):
                used = figures.p99
                scale, unit = (1, "CPU") if resource == "cpu" else (MI, "MB of memory")
                share = f"{in_text(used / scale)}/{in_text(limit / scale)}"
                violation = f"container {name} is using {share} {unit}" if used > limit else None
                yield LimitCheck("budget", each.namespace, name, resource, used, limit, violation)


def _unmatched(named: Mapping[str, Measured], budgets: UsageBudgets) -> Iterator[Note]:
    """Yields a note for each usage budget that matches no container with readings."""
    seen = {(n, r) for e in named.values() for n in e.budget_names for r in RESOURCES if e[r]}
    names = {name for name, _ in seen}
    hints = 0
    for name, budget in budgets.items():
        if name not in names:
            hints += 1
            close = get_close_matches(name.lower(), names, 1) if hints <= _MAX_HINTS else []
            advice = f"did you mean {close[0]}?" if close else "check its name, or remove it"
            yield Note("unmatched", f"the budget of {name} matches no container; {advice}")
            continue
        for resource in RESOURCES:
            if budget[resource] and (name, resource) not in seen:
                message = f"the {FIELDS[resource]} of {name} has no readings; use a longer run"
                yield Note("unmatched", message)


def _missing_readings(named: Mapping[str, Measured], budgets: UsageBudgets) -> Iterator[Note]:
    for resource in RESOURCES:
        names = [n for n, e in named.items() if not e[resource] and _limit(e, budgets, resource)]
        if names:
            yield Note("no-readings", f"no {label(resource)} readings of {some_of(names)}")


def _unreached(reasons: Mapping[str, str]) -> Iterator[Note]:
    if nodes := list(reasons):
        message = f"could not sample {some_of(nodes, 20)}. {nodes[0]}: {reasons[nodes[0]]}"
        yield Note("unreached", message)


def _match_keys(each: Measured) -> list[tuple[str, ...]]:
    """Lists the keys that match a container to one in the baseline, the most specific first.

    Pods and namespaces may have had other names in that run. The order keeps one workload's large
    `app` container from hiding the growth of another workload's small one.
    """
    stem = _GENERATED_SUFFIX.sub("", each.pod)
    return [(each.namespace, stem, each.container), (stem, each.container), (each.container,)]


def _against_baseline(
    named: Mapping[str, Measured], baseline: Sequence[Measured], tolerance: float
) -> tuple[list[LimitCheck], list[Note]]:
    """Compares each container's p99 with the highest p99 of its matches in the baseline."""
    highest: dict[tuple[str, ...], float] = {}
    for old in baseline:
        for resource in RESOURCES:
            if figures := old[resource]:
                for key in ((resource, *match) for match in _match_keys(old)):
                    highest[key] = max(highest.get(key, 0), figures.p99)
    comparisons = []
    for name, each in named.items():
        candidates = _match_keys(each)
        for resource in RESOURCES:
            keys = ((resource, *match) for match in candidates)
            before = next((highest[key] for key in keys if key in highest), None)
            if before is None or not (figures := each[resource]):
                continue
            used = figures.p99
            limit = max(before * (1 + tolerance), before + _BASELINE_NOISE[resource])
            text = (
                f"container {name} is using {describe(resource, used)} of "
                f"{label(resource)}, up from {describe(resource, before)} in the baseline"
            )
            violation = text if used > limit else None
            comparisons.append(
                LimitCheck("baseline", each.namespace, name, resource, used, limit, violation)
            )
    return comparisons, _baseline_differences(list(named.values()), baseline)


def _baseline_differences(now: Sequence[Measured], before: Sequence[Measured]) -> list[Note]:
    present, past = ({e.container for e in side if e.kind != "system"} for side in (now, before))
    notes = []
    if new := sorted(present - past):
        notes.append(Note("not-in-baseline", f"not in the baseline: {some_of(new)}"))
    if gone := sorted(past - present):
        notes.append(Note("only-in-baseline", f"only in the baseline: {some_of(gone)}"))
    return notes
