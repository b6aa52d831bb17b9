"""Adds the likely cause to the notes of rows whose pods have no usage series."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.times import Span
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.missing_series import SeriesCoverage, likely_cause
from trimtab.k8s.snapshot import Namespace, Node
from trimtab.k8s.workloads import Pod, Workload
from trimtab.sizing.coverage import FIRST_SAMPLE_DELAY, MAX_SCRAPE_GAP
from trimtab.usage.profiling.history import History

_CODES = ("no-data", "unseen-pods", "stale-history")
_MOST_CAUSES = 3


class MissingSeries:
    """Explains missing series in one namespace.

    Nodes are judged by that namespace's pods alone, so that a scan, a shard and the operator agree.
    """

    def __init__(
        self, namespace: Namespace, history: History, nodes: Mapping[str, Node], window: Span
    ) -> None:
        self._namespace, self._nodes, self._end = namespace, nodes, window.end
        self._pods = history.pods  # without the Profiles, which must be freed after sizing

    def explain(self, workload: Workload, row: Recommendation) -> Recommendation:
        """Returns the row, with the likely cause in its first note about missing samples."""
        first = next((note for note in row.notes if note.code in _CODES), None)
        # An init container often ends before it is scraped, and a file says nothing of nodes.
        if not first or row.role == "init" or not workload.settings_known:
            return row
        has: list[Resource] = []
        pods = [p for p in workload.pods if row.container in p.running or _is_pending(p)]
        if first.code == "no-data":
            peaks = {"cpu": row.usage.cpu_max, "memory": row.usage.memory_max}
            has = [each for each in RESOURCES if peaks[each] is not None]
        else:
            pods = [pod for pod in pods if pod.running and not self._has_series(pod)]
        causes = Counter(likely_cause(pod, self._coverage, has).text for pod in pods)
        if not causes:
            return row
        commonest = sorted(causes, key=lambda text: (-causes[text], text))[:_MOST_CAUSES]
        message = (
            f"{first.message} Likely cause: {'; '.join(commonest)}. `trimtab doctor` has the fix."
        )
        notes = (Note(note.code, message) if note is first else note for note in row.notes)
        return structs.replace(row, notes=tuple(notes))

    @cached_property
    def _coverage(self) -> SeriesCoverage:
        pods = (pod for workload in self._namespace.workloads for pod in workload.pods)
        checked = ((pod, self._has_series(pod)) for pod in pods)
        return SeriesCoverage.of(checked, self._nodes, self._end - FIRST_SAMPLE_DELAY)

    def _has_series(self, pod: Pod) -> bool:
        seen = self._pods.get(pod.name)
        return seen is not None and seen.spans[-1].end >= self._end - MAX_SCRAPE_GAP


def _is_pending(pod: Pod) -> bool:
    return pod.active and not pod.running
