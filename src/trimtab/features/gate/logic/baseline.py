"""Finds the containers of an earlier run that a container is compared with."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import RESOURCES, Amounts
from trimtab.features.gate.logic.names import PodContainer, WorkloadNames
from trimtab.features.gate.model import Measured

_Match = tuple[str, ...]


class BaselineUsage:
    """Holds the highest 99th percentiles of a baseline, by each way of matching a container."""

    def __init__(self, before: Sequence[Measured], now: Sequence[Measured]) -> None:
        self._names, old_names = WorkloadNames(now), WorkloadNames(before)
        self._now = now
        self._highest: defaultdict[_Match, Amounts] = defaultdict(Amounts)
        self._gone: set[str] = set()
        present = {match for each in now for match in _matches(each, self._names)}
        for old in before:
            matches = _matches(old, old_names)
            if present.isdisjoint(matches):
                # Its workload may have been renamed, as with a Helm release for each pull request.
                # A workload that is still there never stands in for another.
                matches.append((old.container,))
                if old.kind != "system":
                    self._gone.add(old_names.key(old))
            for match in matches:
                self._keep_highest(match, old)

    def _keep_highest(self, match: _Match, old: Measured) -> None:
        for resource in RESOURCES:
            if figures := old[resource]:
                known = self._highest[match]
                highest = max(known[resource] or 0, figures.p99)
                self._highest[match] = known.replace(resource, highest)

    def of(self, each: PodContainer) -> Amounts | None:
        """Returns what the container's closest matches used, or None if the baseline has none."""
        matches = (*_matches(each, self._names), (each.container,))
        return next((self._highest[match] for match in matches if match in self._highest), None)

    def differences(self) -> list[Note]:
        """Names the containers that only one of the two runs has."""
        ours = [each for each in self._now if each.kind != "system"]
        notes = []
        if new := sorted({self._names.key(each) for each in ours if self.of(each) is None}):
            notes.append(Note("not-in-baseline", f"not in the baseline: {some_of(new)}"))
        if gone := sorted(self._gone):
            notes.append(Note("only-in-baseline", f"only in the baseline: {some_of(gone)}"))
        return notes


def _matches(each: PodContainer, names: WorkloadNames) -> list[_Match]:
    """Lists what a container may share with one of the other run, the closest match first.

    The namespace may have had another name in that run, which may not have recorded workloads.
    """
    ways = [("key", names.key(each)), ("pod", names.guessed(each.pod), each.container)]
    if isinstance(each, Measured) and each.kind == "system":
        ways.reverse()  # the same node is a closer match than any node
    return [*((*way, each.namespace) for way in ways), *ways]
