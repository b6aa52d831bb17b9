"""Writes the notes that go with a proposal of `autoscale tune`."""

from collections.abc import Iterator, Sequence

from trimtab.base.notes import Note
from trimtab.base.resources import describe
from trimtab.features.autoscale.logic.explanation import name_of
from trimtab.features.autoscale.model import Replay
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.annotations import opts_out
from trimtab.k8s.autoscaling import Metric
from trimtab.k8s.pods import pod_requests
from trimtab.k8s.workloads import PodSpec, Workload

_MEMORY_CHANGE = 0.25  # the share of a pod's memory from which `recommend` should come first
# These notes of a row describe one container's usage, which a new number of pods changes.
_USAGE_NOTES = ("starved", "small-change", "no-saving", "no-data", "duplicate-series", "hpa-floor")


def row_notes(rows: Sequence[Recommendation]) -> Iterator[Note]:
    """Yields the rows' notes. One that does not hold for every container names its own."""
    for row in rows:
        for note in row.notes:
            if note.code not in _USAGE_NOTES:
                common = all(note in each.notes for each in rows)
                yield note if common else Note(note.code, f"{row.container}: {note.message}")


def memory_notes(recommended: Sequence[Recommendation]) -> Iterator[Note]:
    """Yields a note if `recommend` would change the pod's memory enough to change the proposal."""
    running = [row for row in recommended if row.role != "init"]
    now = sum(row.current.requests.memory or 0 for row in running)
    then = sum(row.recommended.requests.memory or 0 for row in running)
    if abs(then - now) > _MEMORY_CHANGE * now:
        yield Note(
            "memory-first",
            f"`recommend` would take a pod's memory from {describe('memory', now)} to "
            f"{describe('memory', then)}, which changes what a pod costs. Run `trimtab apply "
            "--resource memory --mode rollout` on it first, and then tune.",
        )


def caveats(
    workload: Workload, metric: Metric, spec: PodSpec, old: Replay, new: Replay
) -> Iterator[Note]:
    """Yields notes on what the replay leaves out, and on what else a proposal means."""
    (autoscaler,) = workload.autoscalers
    if others := [each for each in autoscaler.metrics if each is not metric]:
        names = ", ".join(map(name_of, others))
        yield Note("other-metrics", f"Not replayed, and may add pods: {names}.")
    if old is new:
        return
    if opts_out(workload.annotations):
        yield Note("opt-out", "It has opted out, so `apply` leaves it as it is.")
    memory = pod_requests(spec).memory
    if memory and new.mean_pods > old.mean_pods:
        more = describe("memory", memory * (new.mean_pods - old.mean_pods))
        message = f"The extra pods request {more} more memory on average"
        yield Note("more-memory", f"{message}, which is counted in the cost.")
