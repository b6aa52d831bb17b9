"""Collects the namespaces' recommendations into a Report, with what holds for all of them."""

from collections.abc import Mapping
from typing import Any

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import Span
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.logic.namespaces import NamespacePlanner, Witness
from trimtab.features.recommend.logic.savings.totals import read_layout
from trimtab.features.recommend.logic.subjects import Selection, is_named
from trimtab.features.recommend.logic.summary import Load
from trimtab.features.recommend.logic.tally import Tally, covering, draw_up
from trimtab.features.recommend.logic.workloads import Planned, share_nodes
from trimtab.features.recommend.model.report import Cluster, Report
from trimtab.k8s.snapshot import Snapshot
from trimtab.sizing.settings import Settings
from trimtab.usage.profiling.history import History


class ReportBuilder:
    def __init__(
        self,
        snapshot: Snapshot,
        selection: Selection,
        window: Span,
        settings: Settings,
        witness: Witness | None = None,
    ) -> None:
        nodes = NodeSizes(snapshot)
        selected = [(namespace, selection.of(namespace)) for namespace in snapshot.namespaces]
        self.planners = [
            NamespacePlanner(namespace, workloads, nodes, window, settings, witness)
            for namespace, workloads in selected
            if workloads and selection.in_shard(namespace.name)
        ]
        # Those of every shard, so that all shards say the same of the selection.
        self.workloads = [each for _, workloads in selected for each in workloads]
        self._shard = selection.shard
        self._snapshot = snapshot
        self._prices = settings.prices
        self._window = window
        self._notes = list(snapshot.notes)
        self._complete = snapshot.complete
        self._planned: list[Planned] = []
        self._unread: list[tuple[str, str]] = []
        self._unattributed: list[str] = []
        self._oldest: int | None = None
        self._seen: Span | None = None
        self._check(selection)

    def _check(self, selection: Selection) -> None:
        for name in selection.names:
            if not any(is_named(workload, name) for workload in self.workloads):
                more = "" if self._complete else ", and run `trimtab doctor`: not all could be read"
                raise InputError(f"found no {name}; check its kind, name and namespace{more}")
        found = {workload.namespace for workload in self.workloads}
        empty = [name for name in selection.namespaces if name not in found]
        if self._complete and (not found or (empty and not selection.names)):
            where = f" in {some_of(empty)}" if empty else ""
            what = "workload with an HPA" if selection.scaled_only else "workload"
            self.note(Note("no-workloads", f"No {what} was found{where}; check -n and -l."))

    def add(self, planner: NamespacePlanner, history: History) -> None:
        self._planned += planner.plan(history)
        self._unattributed += (
            f"{planner.namespace.name}/{pod}"
            for pod, seen in history.pods.items()
            if not seen.attribution.explained
        )
        for seen in history.pods.values():
            self._oldest = min(seen.first, self._oldest or seen.first)
        selected = {workload.key for workload in planner.workloads}
        lives = (
            Span(seen.first, seen.spans[-1].end)
            for seen in history.pods.values()
            if seen.attribution.workload in selected
        )
        self._seen = covering((self._seen, *lives))

    def add_unread(self, planner: NamespacePlanner, reason: str) -> None:
        """Part of a history would pass for all of it, so none of it is used."""
        self._complete = False
        self._unread.append((planner.namespace.name, reason))
        self._planned += planner.leave(Note("not-read", "Its history could not be read."))

    def note(self, note: Note, *, incomplete: bool = False) -> None:
        self._notes.append(note)
        self._complete &= not incomplete

    def report(self, cluster: Cluster, settings: Mapping[str, Any]) -> Report:
        planned = share_nodes(self._planned)
        has_layout = not self._shard or 0 in self._shard.indexes
        tally = Tally(
            window=self._window,
            latest_end=self._window.end,
            prices=self._prices,
            settings_known=any(workload.settings_known for workload in self.workloads),
            complete=self._complete,
            notes=tuple(self._notes),
            unread=tuple(self._unread),
            unattributed=tuple(self._unattributed),
            oldest=self._oldest,
            loads=tuple(map(Load.of, planned)),
            layout=read_layout(self._snapshot) if has_layout else None,
            seen=self._seen,
        )
        rows = (row for each in planned for row in each.rows)
        return draw_up(tally, rows, cluster, settings, self._shard)
