"""Checks that every container has series, and gives the cause and the fix where one has none."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from trimtab.base.grouping import group_by
from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES
from trimtab.base.times import MINUTE
from trimtab.features.doctor.logic.checks import RECENT
from trimtab.features.doctor.model import Check, PodContainer, RecentUsage
from trimtab.k8s.missing_series import Cause, CauseKind, SeriesCoverage, likely_cause
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import Workload

_FIRST_SCRAPE = 2 * MINUTE  # a new container may take this long to show
_CAUSES_OF_A_KIND = 5  # such as nodes that are not scraped
_TEMPORARY = ("pending", "new")
_FIXES: dict[CauseKind, str] = {
    "pending": "If a pod does not start, `kubectl describe pod` says why.",
    "new": "Give new pods a few minutes.",
    "one-resource": "Have the collector send, and the store keep, both metrics of usage-metrics.",
    "node-not-ready": "Repair nodes that are not ready; `kubectl describe node` says why.",
    "windows": "On Windows nodes, scrape the kubelet's /metrics/resource, or run windows_exporter "
    "with its container collector.",
    "fargate": "For Fargate, scrape /api/v1/nodes/NODE/proxy/metrics/cadvisor on the API server, "
    "from a collector that is not a DaemonSet.",
    "virtual-node": "On virtual nodes, scrape /metrics/resource, or read /stats/summary with "
    "OpenTelemetry's kubeletstats receiver, whichever the provider serves.",
    "sandbox": "For sandboxed pods, scrape the kubelet's /metrics/resource, which has the "
    "container runtime's own figures.",
    "no-series": "Check that this is the cluster's store, that it gets every kubelet's metrics, "
    "and that no rule drops these namespaces.",
    "pool": "Check that the collector tolerates the pool's taints and selects its nodes, and that "
    "no firewall keeps it from their port 10250.",
    "node": "Look for these nodes' kubelets among the scrape targets, or for the collector's pod "
    "on them, and fix the error that it shows.",
    "dropped": "Check the relabelling rules, the collector's filters and any sample limit.",
}


def coverage_check(
    workloads: Sequence[Workload], nodes: Sequence[Node], sample: RecentUsage, end: int
) -> Check:
    """Checks that every running container has recent samples, unless it is too new."""
    pods = [(w.namespace, p) for w in workloads if w.namespace in sample.namespaces for p in w.pods]
    running = {PodContainer(at, pod.name, name): pod for at, pod in pods for name in pod.running}
    if not running:
        return Check("coverage", "skipped", "No container is running.")
    pending = {
        PodContainer(at, pod.name, each.name): pod
        for at, pod in pods
        if pod.active and not pod.running
        for each in pod.spec.containers
        if each.role == "main"
    }
    two_scrapes = 2 * (sample.interval or 0)
    since = end - max(RECENT, two_scrapes)
    seen = {key for key in running if sample.last_seen.get(key, 0) >= since}
    coverage = SeriesCoverage.of(
        ((pod, key in seen) for key, pod in running.items()),
        {node.name: node for node in nodes},
        end - max(_FIRST_SCRAPE, two_scrapes),
    )
    causes: dict[Cause, list[PodContainer]] = defaultdict(list)
    for key, pod in sorted((running | pending).items()):
        has = sample.resources[key] if key in seen else ()
        if len(has) < len(RESOURCES):
            is_new = pod.running_since >= coverage.new_since  # its other series may be on its way
            causes[likely_cause(pod, coverage, () if is_new else has)].append(key)
    message = f"{len(seen):,} of {len(running):,} running containers have recent samples."
    if others := {each.namespace for each in workloads}.difference(sample.namespaces):
        message += f" To be quick, {some_of(sorted(others))} were left out; check them with -n."
    details, kinds = tuple(_described(causes)), {cause.kind for cause in causes}
    fix = " ".join(_FIXES[kind] for kind in get_args(CauseKind) if kind in kinds) or None
    lasting = kinds.difference(_TEMPORARY)
    if seen and not lasting:
        return Check("coverage", "ok", message, details, fix)
    failed = lasting and not running.keys() & sample.last_seen.keys()
    return Check("coverage", "failed" if failed else "warning", message, details, fix)


def _described(causes: Mapping[Cause, Sequence[PodContainer]]) -> Iterator[str]:
    for alike in group_by(causes, lambda cause: cause.kind).values():
        for cause in alike[:_CAUSES_OF_A_KIND]:
            yield f"{some_of(['/'.join(key) for key in causes[cause]])}: {cause.text}"
        if more := sum(len(causes[cause]) for cause in alike[_CAUSES_OF_A_KIND:]):
            yield f"and {more:,} more containers, for the same kind of cause"
