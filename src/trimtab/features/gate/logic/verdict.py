"""Checks a run against budgets, requests and a baseline, and reports what it could not check."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from msgspec import structs

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import MI, RESOURCES, Resource, label
from trimtab.features.gate.logic.baseline import BaselineUsage
from trimtab.features.gate.logic.clusterloader2 import in_text, unique_names
from trimtab.features.gate.logic.constraints import (
    FIELDS,
    NOT_CARRIED_OUT,
    TOTAL_FIELDS,
    UNCHECKED_LIMIT,
)
from trimtab.features.gate.logic.names import WorkloadNames
from trimtab.features.gate.model import (
    TOTAL_SUFFIX,
    GateSummary,
    Interruption,
    LimitCheck,
    Measured,
    UsageBudgets,
    Verdict,
    total_key,
)

_PARTIAL_GAPS = (
    UNCHECKED_LIMIT,
    "unreached",
    "unmatched",
    "empty-namespace",
    "requests-unread",
)  # gaps that --allow-partial accepts
_MAX_HINTS = 20  # each "did you mean" compares a name with all the others

# An idle container doubles from one run to the next, and that is no regression.
_BASELINE_NOISE: dict[Resource, float] = {"cpu": 0.01, "memory": 4 * MI}


@dataclass(frozen=True)
class PassCriteria:
    """Holds what a run is checked against: usage budgets, an earlier run, and its own requests."""

    budgets: UsageBudgets = field(default_factory=dict)
    baseline: Sequence[Measured] | None = None
    tolerance: float = 0.2
    allow_partial: bool = False
    within_requests: bool = False


def judge(measured: GateSummary, criteria: PassCriteria) -> GateSummary:
    """Returns the summary with its comparisons, gaps, notes and verdict filled in."""
    if measured.verdict == "skipped":
        return measured
    checks = _RunChecks(measured, criteria)
    checks.against_budgets()
    checks.against_totals()
    if criteria.within_requests:
        checks.against_requests()
    checks.against_baseline()
    interruptions = checks.judge_interruptions()
    comparisons = checks.comparisons
    notes = [*measured.notes, *checks.missing_readings(), *checks.notes]
    gaps = [*measured.gaps, *_unreached(measured.unreached), *checks.unmatched(), *checks.gaps]
    if not checks.named:
        advice = "check the namespace, and that its pods ran for 30 s or more"
        gaps.insert(0, Note("no-data", f"no container was measured; {advice}"))
    if not criteria.budgets and criteria.baseline is None and not criteria.within_requests:
        advice = "give --constraints, --baseline or --within-requests"
        notes.append(Note("unchecked", f"nothing was checked; {advice}"))
    verdict: Verdict = "passed"
    if any(each.violation for each in comparisons) or any(each.fails for each in interruptions):
        verdict = "failed"
    elif not all(criteria.allow_partial and comparisons and g.code in _PARTIAL_GAPS for g in gaps):
        verdict = "incomplete"
    return structs.replace(
        measured,
        verdict=verdict,
        comparisons=tuple(comparisons),
        interruptions=interruptions,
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


def _unreached(reasons: Mapping[str, str]) -> Iterator[Note]:
    if nodes := list(reasons):
        message = f"could not sample {some_of(nodes, 20)}. {nodes[0]}: {reasons[nodes[0]]}"
        yield Note("unreached", message)


class _RunChecks:
    """Collects the comparisons of one run, with the notes and gaps that they give rise to."""

    def __init__(self, measured: GateSummary, criteria: PassCriteria) -> None:
        self._run, self._criteria, self._budgets = measured, criteria, criteria.budgets
        containers = measured.containers
        self._names = WorkloadNames(containers)
        pairs = zip(unique_names(containers), containers, strict=True)
        # System containers belong to no namespace, so they count only if a usage budget names them.
        self.named = {
            name: each
            for name, each in sorted(pairs, key=lambda pair: pair[0])
            if each.kind != "system" or each.container in self._budgets
        }
        before = criteria.baseline
        self._baseline = None if before is None else BaselineUsage(before, containers)
        self.comparisons: list[LimitCheck] = []
        self.notes: list[Note] = []
        self.gaps: list[Note] = []
        # The containers that have a limit, but no readings to compare with it.
        self._unread: dict[Resource, set[str]] = {resource: set() for resource in RESOURCES}

    def _limit(self, keys: Sequence[str], resource: Resource) -> float | None:
        """Returns the limit of the first key that sets one for this resource."""
        limits = (self._budgets[key][resource] for key in keys if key in self._budgets)
        return next((limit for limit in limits if limit is not None), None) or None

    def _budget(self, each: Measured, resource: Resource) -> float | None:
        keys = self._names.budget_keys(each)
        if each.kind == "process":  # neither of its two names is the more specific
            return min(filter(None, (self._limit([key], resource) for key in keys)), default=None)
        return self._limit(keys, resource)

    def _add(self, check: LimitCheck, subject: str) -> None:
        violation = check.describe(subject) if check.used > check.limit else None
        self.comparisons.append(structs.replace(check, violation=violation))

    def against_budgets(self) -> None:
        for name, each in self.named.items():
            for resource in RESOURCES:
                if not (limit := self._budget(each, resource)):
                    continue
                if not (figures := each[resource]):
                    self._unread[resource].add(name)
                    continue
                used, key = figures.p99, self._names.key(each)
                scale, unit = (1, "CPU") if resource == "cpu" else (MI, "MB of memory")
                share = f"{in_text(used / scale)}/{in_text(limit / scale)}"
                text = f"container {name} is using {share} {unit}" if used > limit else None
                self.comparisons.append(
                    LimitCheck("budget", each.namespace, name, resource, used, limit, text, key)
                )

    def missing_readings(self) -> Iterator[Note]:
        for resource, names in self._unread.items():
            if names:
                yield Note(
                    "no-readings", f"no {label(resource)} readings of {some_of(sorted(names))}"
                )

    def against_totals(self) -> None:
        for each in self._run.totals:
            keys = [total_key(key) for key in self._names.budget_keys(each)]
            name = f"{each.workload}/{each.container}"
            for resource in RESOURCES:
                if (limit := self._limit(keys, resource)) and (figures := each[resource]):
                    check = LimitCheck(
                        "total", each.namespace, name, resource, figures.p99, limit, None, name
                    )
                    self._add(check, f"{each.namespace}/{name}")

    def against_requests(self) -> None:
        earlier = len(self.comparisons)
        unread: set[str] = set()
        unset: dict[Resource, set[str]] = {resource: set() for resource in RESOURCES}
        for name, each in self.named.items():
            if each.kind != "container":
                continue
            key = self._names.key(each)
            if each.requests is None:
                unread.add(name if self._run.pods_watched else key)
                continue
            for resource in RESOURCES:
                if pair := each.at_request(resource):
                    check = LimitCheck(
                        "request",
                        each.namespace,
                        name,
                        resource,
                        pair.used,
                        pair.request,
                        None,
                        key,
                    )
                    self._add(check, f"container {name}")
                elif each.requests[resource]:
                    self._unread[resource].add(name)
                else:
                    unset[resource].add(key)
        for resource, keys in unset.items():
            if keys:
                message = f"no {label(resource)} request to check in {some_of(sorted(keys))}"
                self.notes.append(Note("no-request", message))
        self._explain_unchecked_requests(unread, any_checked=len(self.comparisons) > earlier)

    def _explain_unchecked_requests(self, unread: set[str], *, any_checked: bool) -> None:
        """Reports the containers whose pods were not read, and a run that checked no request."""
        if unread and self._run.pods_watched:
            message = (
                f"the requests of {some_of(sorted(unread))} were not checked: a kubelet reported "
                "them but the API server did not, as when a pod is deleted just before the run"
            )
            self.notes.append(Note("pod-gone", message))
        if unread and not self._run.pods_watched:
            message = (
                f"the requests of {some_of(sorted(unread))} are unknown, since their pods were "
                "not read; --within-requests needs `list` and `watch` on pods"
            )
            self.gaps.append(Note("requests-unread", message))
        elif self.named and not any_checked:
            message = "no measured container has a request; set some, or drop --within-requests"
            self.gaps.append(Note("no-requests", message))

    def against_baseline(self) -> None:
        """Compares each container's p99 with the highest p99 of its matches in the baseline."""
        if not self._baseline or not self.named:
            return
        earlier, tolerance = len(self.comparisons), self._criteria.tolerance
        for name, each in self.named.items():
            usage, key = self._baseline.of(each), self._names.key(each)
            for resource in RESOURCES:
                if not usage or (old := usage[resource]) is None or not (now := each[resource]):
                    continue
                limit = max(old * (1 + tolerance), old + _BASELINE_NOISE[resource])
                check = LimitCheck(
                    "baseline", each.namespace, name, resource, now.p99, limit, None, key, old
                )
                self._add(check, f"container {name}")
        self.notes += self._baseline.differences()
        if len(self.comparisons) == earlier:
            message = "the baseline has none of these containers; check that it is the right file"
            self.gaps.append(Note("unrelated-baseline", message))

    def judge_interruptions(self) -> tuple[Interruption, ...]:
        """Marks the kills and evictions that fail the run, and notes the other interruptions."""
        judged = tuple(
            structs.replace(each, fails=each.kind != "restart" and self._is_checked(each))
            for each in self._run.interruptions
        )
        others = [(e.kind, f"{e.name} {e.message}") for e in judged if not e.fails]
        if kills := [text for kind, text in others if kind != "restart"]:
            message = f"{some_of(kills)}; that fails the run only in a container that is checked"
            self.notes.append(Note("unchecked-kill", message))
        if restarts := [text for kind, text in others if kind == "restart"]:
            self.notes.append(Note("restarts", some_of(restarts)))
        return judged

    def _is_checked(self, each: Interruption) -> bool:
        keys = self._names.budget_keys(each)
        totals = [total_key(key) for key in keys]
        return (
            self._criteria.within_requests
            or any(self._limit(some, r) for some in (keys, totals) for r in RESOURCES)
            or (self._baseline is not None and self._baseline.of(each) is not None)
        )

    def unmatched(self) -> Iterator[Note]:
        """Yields a note for each usage budget that matches no container with readings."""
        keys_of, containers = self._names.budget_keys, self.named.values()
        read = {(key, r) for e in containers for key in keys_of(e) for r in RESOURCES if e[r]}
        present = {key for key, _ in read}
        present.update(key for each in self._run.interruptions for key in keys_of(each))
        for total in self._run.totals:
            read.update(
                (total_key(key), r) for key in keys_of(total) for r in RESOURCES if total[r]
            )
        hints = 0
        for stored, budget in self._budgets.items():
            key = stored.removesuffix(TOTAL_SUFFIX)
            fields = FIELDS if key == stored else TOTAL_FIELDS
            if key in present:
                for resource in RESOURCES:
                    if budget[resource] and (stored, resource) not in read:
                        problem = f"the {fields[resource]} of {key} has no readings"
                        yield Note("unmatched", f"{problem}; use a longer run")
            elif key == stored:
                hints += 1
                close = self._closest(key, present) if hints <= _MAX_HINTS else None
                advice = f"did you mean {close}?" if close else "check its name, or remove it"
                yield Note("unmatched", f"the budget of {key} matches no container; {advice}")

    def _closest(self, key: str, present: set[str]) -> str | None:
        """Suggests a key in place of one that is misspelt, or that names a pod or a workload."""
        for each in self.named.values():
            if key in (each.name, each.workload, f"{each.namespace}/{each.workload}"):
                return self._names.key(each)
        return next(iter(get_close_matches(key.lower(), present, 1)), None)
