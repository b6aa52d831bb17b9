"""Collects the recommendations of each namespace into a Report."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import Span
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.logic.groups import labels_text
from trimtab.features.recommend.logic.namespaces import (
    NamespacePlanner,
    ProfileCallback,
    WorkloadCallback,
)
from trimtab.features.recommend.logic.report_data import ReportData, assemble_report, covering
from trimtab.features.recommend.logic.savings.occupancy import read_placement
from trimtab.features.recommend.logic.savings.prices import ClusterPrices, NodePrices
from trimtab.features.recommend.logic.savings.totals import WorkloadRequests
from trimtab.features.recommend.logic.selection import Selection, is_named
from trimtab.features.recommend.logic.workloads import SizedWorkload, share_nodes
from trimtab.features.recommend.model.price_list import PriceList
from trimtab.features.recommend.model.report import Cluster, Recommendation, Report
from trimtab.k8s.pod_groups import TRAITS, is_pod_group, may_group
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Workload
from trimtab.sizing.settings import Settings
from trimtab.usage.profiling.history import History

# By container name: the pod annotations from which its injector takes CPU and memory requests.
_INJECTORS = {
    "istio-proxy": ("sidecar.istio.io/", "proxyCPU", "proxyMemory"),
    "linkerd-proxy": ("config.linkerd.io/", "proxy-cpu-request", "proxy-memory-request"),
    "vault-agent": ("vault.hashicorp.com/", "agent-requests-cpu", "agent-requests-mem"),
    "daprd": ("dapr.io/", "sidecar-cpu-request", "sidecar-memory-request"),
}
_MANY_JOBS = 20
_MANY_PODS = 10  # that share a label's value
# Gives a workload's settings under its Policy, or None to skip it, and a note that says so.
PolicyLookup = Callable[[Workload], tuple[Settings | None, Note | None]]


class ReportBuilder:
    """Builds a Report. Call `add` or `add_unread` for each of its `planners`, and then `report`."""

    def __init__(
        self,
        snapshot: Snapshot,
        selection: Selection,
        window: Span,
        settings: Settings,
        on_profile: ProfileCallback | None = None,
        policy_of: PolicyLookup | None = None,
        on_workload: WorkloadCallback | None = None,
        price_list: PriceList | None = None,
    ) -> None:
        nodes = NodeSizes(snapshot)

        def planner(namespace: Namespace, workloads: Sequence[Workload]) -> NamespacePlanner:
            found = {w.key: policy_of(w) if policy_of else (settings, None) for w in workloads}
            own = {key: each for key, (each, _) in found.items() if each}
            notes = {key: note for key, (_, note) in found.items() if note}
            return NamespacePlanner(
                namespace, workloads, nodes, window, own, on_profile, notes, on_workload
            )

        selected = [(namespace, selection.of(namespace)) for namespace in snapshot.namespaces]
        self.planners = [
            planner(namespace, workloads)
            for namespace, workloads in selected
            if workloads and selection.in_shard(namespace.name)
        ]
        # These include other shards' workloads, so that all shards give the same notes on them.
        self.workloads = [each for _, workloads in selected for each in workloads]
        self._shard = selection.shard
        self._snapshot = snapshot
        self._prices = settings.prices
        self._listed = price_list and ClusterPrices(snapshot.nodes, settings.prices, price_list)
        self._window = window
        self._notes = [*snapshot.notes, *(settings.crane.notes if settings.crane else ())]
        self._complete = snapshot.complete
        self._sized: list[SizedWorkload] = []
        self._unread: list[tuple[str, str]] = []
        self._unattributed: list[str] = []
        self._oldest: int | None = None
        self._seen: Span | None = None
        self._check_selection(selection)

    def _check_selection(self, selection: Selection) -> None:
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
        self._sized += planner.plan(history)
        self._notes += _deleted_pod_notes(planner.workloads, history)
        self._unattributed += (
            f"{planner.namespace.name}/{pod}"
            for pod, seen in history.pods.items()
            if not seen.attribution.explained
        )
        for seen in history.pods.values():
            self._oldest = min(seen.first, self._oldest or seen.first)
        selected = {workload.key for workload in planner.workloads}
        lifetimes = (
            Span(seen.first, seen.spans[-1].end)
            for seen in history.pods.values()
            if seen.attribution.workload in selected
        )
        self._seen = covering((self._seen, *lifetimes))

    def add_sized(self, sized: Sequence[SizedWorkload]) -> None:
        """Adds workloads that the operator has sized, for which no history is read."""
        self._sized += sized

    def add_unread(self, planner: NamespacePlanner, reason: str) -> None:
        """Adds unsized rows for a namespace whose history failed to load, even in part."""
        self._complete = False
        self._unread.append((planner.namespace.name, reason))
        self._sized += planner.skip(Note("not-read", "Its history could not be read."))

    def note(self, note: Note, *, incomplete: bool = False) -> None:
        self._notes.append(note)
        self._complete &= not incomplete

    def report(self, cluster: Cluster, settings: Mapping[str, Any]) -> Report:
        sized = share_nodes(self._sized)
        has_placement = not self._shard or 0 in self._shard.indexes
        data = ReportData(
            window=self._window,
            latest_end=self._window.end,
            prices=self._prices,
            settings_known=any(workload.settings_known for workload in self.workloads),
            complete=self._complete,
            notes=tuple(self._notes),
            unread=tuple(self._unread),
            unattributed=tuple(self._unattributed),
            oldest=self._oldest,
            requests=tuple(self._priced(map(WorkloadRequests.of, sized))),
            placement=read_placement(self._snapshot) if has_placement else None,
            seen=self._seen,
            node_prices=self._listed.nodes if self._listed else NodePrices(),
        )
        rows = self._labelled_rows(sized)
        return assemble_report(data, rows, cluster, self._with_scope(settings), self._shard)

    def _with_scope(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """Names the namespaces of a scan without -n that was not allowed to read all of them.

        Otherwise `diff` and `merge` would take the report for one of the whole cluster.
        """
        snapshot = self._snapshot
        # An incomplete report already says that it may lack workloads. Shards must agree.
        if (
            settings.get("namespace")
            or snapshot.has_every_pod
            or not snapshot.complete
            or self._shard
        ):
            return settings
        names = [each.name for each in snapshot.namespaces if each.workloads]
        return {**settings, "namespace": names or [each.name for each in snapshot.namespaces]}

    def _priced(self, requests: Iterable[WorkloadRequests]) -> Iterable[WorkloadRequests]:
        """Gives each workload the prices of its pods' nodes, if there is a price list."""
        if not self._listed:
            return requests
        prices = {(w.namespace, w.key): self._listed.of_workload(w) for w in self.workloads}
        return (each._replace(prices=each.key and prices[each.key]) for each in requests)

    def _labelled_rows(self, sized: Sequence[SizedWorkload]) -> Iterator[Recommendation]:
        """Yields the rows with the labels and the annotation that they can be grouped by."""
        workloads = {(each.namespace, each.kind, each.name): each for each in self.workloads}
        for row in (row for each in sized for row in each.rows):
            workload = workloads[row.namespace, row.kind, row.workload]
            yield structs.replace(
                row, labels=labels_text(workload), group=workload.group_annotation
            )


def hints(workloads: Sequence[Workload], job_label: str | None) -> Iterator[Note]:
    """Yields advice on the selection as a whole: how to size injected sidecars, and group Jobs."""
    injected = {c.name for each in workloads for c in each.spec.containers if c.injected}
    for name in sorted(injected & _INJECTORS.keys()):
        prefix, cpu, memory = _INJECTORS[name]
        yield Note(
            "injector",
            f"To size the injected {name}, annotate the pod template with {prefix}{cpu} and "
            f"{prefix}{memory}.",
        )
    jobs = [each for each in workloads if each.kind == "Job"]
    pods = [pod for each in workloads for pod in each.pods if may_group(pod)]
    if job_label:
        if (jobs or pods) and not any(each.name.startswith(f"{job_label}=") for each in workloads):
            what = "Job or pod without a controller" if pods else "Job"
            yield Note("job-groups", f"No {what} has the label {job_label}; check --group-jobs-by.")
        return
    if len(jobs) >= _MANY_JOBS:
        uses = Counter(pair for job in jobs for pair in job.labels.items())
        shared = sorted({key for (key, _), count in uses.items() if count > 1})
        choices = f" They share: {', '.join(shared[:5])}." if shared else ""
        yield Note(
            "job-groups",
            f"{len(jobs):,} Jobs are sized one by one; --group-jobs-by LABEL sizes the runs of "
            f"one task together.{choices}",
        )
    uses = Counter(pair for pod in pods for pair in pod.labels.items())
    if shared := sorted({key for (key, _), count in uses.items() if count >= _MANY_PODS}):
        count = sum(not pod.labels.keys().isdisjoint(shared) for pod in pods)
        yield Note(
            "job-groups",
            f"{count:,} pods have no lasting controller; --group-jobs-by LABEL sizes those with "
            f"the same value together. They share: {', '.join(shared[:5])}.",
        )


def _deleted_pod_notes(workloads: Sequence[Workload], history: History) -> Iterator[Note]:
    """Yields a note if pods are grouped by a label that the history has for none of them."""
    group = next(filter(is_pod_group, workloads), None)
    if group and not any(link.parent.kind == TRAITS for link in history.links):
        label = group.name.partition("=")[0]
        yield Note(
            "job-groups",
            f"Deleted pods are left out of the groups in {group.namespace}, since the metrics lack "
            "their label. To include them, give kube-state-metrics "
            f"--metric-labels-allowlist=pods=[{label}].",
        )
