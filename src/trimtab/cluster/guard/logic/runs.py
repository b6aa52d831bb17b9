"""Undo records: how they are stored, which steps revert them, and which runs to forget."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.quantity import Quantity
from trimtab.base.times import DAY
from trimtab.cluster.guard.logic.fields import same, value_at
from trimtab.cluster.guard.model import STATE_NAMESPACE, Json, Record, Run
from trimtab.cluster.guard.plan import ABSENT, Change, Step

_KEPT_RUNS = 20
_KEPT_PAGES = 200
_ALWAYS_KEPT = DAY
_SETTINGS = {"resources", "metrics", "triggers"}


class Page(Struct, frozen=True):
    """One ConfigMap's share of a run."""

    version: int
    run: str
    started: int
    records: tuple[Record, ...]


def may_hold(namespace: str, step: Step) -> bool:
    """Whoever can write a record must gain nothing by having an administrator undo it."""
    return namespace == STATE_NAMESPACE or (
        step.target.namespace == step.workload.namespace == namespace
        and all(c.path[:1] == ("spec",) and _SETTINGS & set(c.path) for c in step.changes)
    )


def to_undo(run: Run) -> list[Record]:
    """Newest first, but conversions last, as they wait for rollouts. An eviction has no undoing."""
    left = (e for e in reversed(run.records) if e.step.action != "evict" and not e.undone)
    return sorted(left, key=lambda each: is_conversion(each.step))


def is_conversion(step: Step) -> bool:
    return step.target.kind in ("HorizontalPodAutoscaler", "ScaledObject")


def inverses(step: Step) -> Iterator[Step]:
    """A running pod cannot lose a request or a limit, and that must not hold back the rest."""
    changes = [replace(each, old=each.new, new=each.old) for each in reversed(step.changes)]
    removals = [each for each in changes if step.action == "resize" and each.new is ABSENT]
    removals += [each for each in changes if any(_passes(each, limit) for limit in removals)]
    for part in ([each for each in changes if each not in removals], removals):
        if part:
            yield replace(step, changes=tuple(part), reason="")


def _passes(request: Change, limit: Change) -> bool:
    """Whether a request would go back to more than a limit that stays."""
    *at, side, resource = request.path
    if side != "requests" or request.new is ABSENT or limit.path != (*at, "limits", resource):
        return False
    return Quantity.parse(str(request.new)).amount > Quantity.parse(str(limit.old)).amount


def has_requests_of(pod: Json, patch: Step) -> bool:
    """Whether a pod is still from the template as `patch` left it."""
    for change in patch.changes:
        path = ("spec", *change.path[-5:])  # containers, its name, resources, requests, cpu
        moved = "requests" in path and change.old is not ABSENT
        if moved and same(path, value_at(pod, path), change.new):
            return not pod["metadata"].get("deletionTimestamp")
    return False


def built_upon(run: Run, runs: Sequence[Run]) -> dict[str, str]:
    """The later run that still relies on a record, by the record's id.

    An HPA's converted target must stay for as long as any later change to the requests does.
    """
    later = {
        str(record.step.workload): other.name
        for other in runs
        if other.started > run.started
        for record in to_undo(other)
    }
    return {
        record.id: later[str(step.workload)]
        for record in run.records
        if is_conversion(step := record.step) and str(step.workload) in later
    }


def expired(pages: Iterable[Page], now: int) -> set[str]:
    """The names of the runs to delete. Those that only evicted must not crowd out an apply."""
    pages = list(pages)
    others = {p.run for p in pages for record in p.records if record.step.action != "evict"}
    evicting = {page.run for page in pages if page.records} - others
    apart = ([p for p in pages if (p.run in evicting) == side] for side in (True, False))
    return {name for each in apart for name in _beyond_bounds(each, now)}


def _beyond_bounds(pages: Iterable[Page], now: int) -> set[str]:
    sizes = Counter((page.started, page.run) for page in pages)
    names, total = set(), 0
    for rank, (started, name) in enumerate(sorted(sizes, reverse=True), 1):
        total += sizes[started, name]
        if (rank >= _KEPT_RUNS or total > _KEPT_PAGES) and started < now - _ALWAYS_KEPT:
            names.add(name)
    return names
