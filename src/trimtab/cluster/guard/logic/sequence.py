"""Decides which steps go in one batch, and which must be skipped after a refusal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from trimtab.cluster.guard.model import Impact, Outcome, Result, Step

_BATCH = 20
_MOST_UNANSWERED = 3


def batches(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Splits steps into batches. Only a workload's restart-free resizes are batched together."""
    for (_, impact, action), group in groupby(steps, lambda s: (s.workload, s.impact, s.action)):
        alike, size = list(group), _BATCH if impact == action == "resize" else 1
        yield from (alike[at : at + size] for at in range(0, len(alike), size))


def is_settled(result: Result) -> bool:
    """Whether a step needs no more work. A pod that is gone has nothing to change or revert."""
    return result.ok or (result.outcome == Outcome.GONE and result.step.target.kind == "Pod")


class StepResults:
    """Collects the results so far, and decides from them whether to skip the next step."""

    def __init__(self) -> None:
        self.results: list[Result] = []
        self._capped: dict[tuple[str, Impact], Result] = {}  # a namespace may have its own ledger
        self._refused: dict[str, list[Step]] = {}
        self._unanswered = 0

    def add(self, results: Sequence[Result]) -> None:
        self.results += results
        for result in (each for each in results if each.outcome != Outcome.SKIPPED):
            if result.outcome == Outcome.RATE_CAP:
                self._capped[result.step.target.namespace, result.step.impact] = result
            if not is_settled(result):
                self._refused.setdefault(str(result.step.workload), []).append(result.step)
            unanswered = result.outcome in (Outcome.UNREACHABLE, Outcome.UNKNOWN)
            self._unanswered = self._unanswered + 1 if unanswered else 0

    def rate_cap_on(self, step: Step) -> Result | None:
        return self._capped.get((step.target.namespace, step.impact))

    def reason_to_skip(self, step: Step) -> str | None:
        if self._unanswered >= _MOST_UNANSWERED:
            return "the API server keeps failing; run this again once it has recovered"
        for earlier in self._refused.get(str(step.workload), ()):
            if not earlier.target.kind == step.target.kind == "Pod":
                return f"it must follow the step on {earlier.target.kind} {earlier.target.name}"
        return None
