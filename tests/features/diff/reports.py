"""Reports of small clusters at two times, made by the same steps as a scan."""

import numpy as np
from msgspec import structs

from tests.support.builders import NOW, amounts, resources
from trimtab.base.series import Rates, Readings
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.features.diff import workflow
from trimtab.features.diff.options import DiffOptions
from trimtab.features.recommend.model.report import Cluster
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.recommend import from_recording
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.pods import with_resources
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.usage.samples import ContainerKey, PodUsage, Recording

THEN = NOW - 6 * DAY
PRICES = {"cpu_price": "0.03", "memory_price": "0.004"}
_STEP = 5 * MINUTE


def report(workloads, /, end=NOW, usage=None, uid="prod", has_every_pod=True, **options):
    """`usage` holds, by workload name, the PodUsage of each pod of its container `app`."""
    namespaces, keyed = [], {}
    for name in dict.fromkeys(each.namespace for each in workloads):
        own = tuple(each for each in workloads if each.namespace == name)
        namespaces.append(Namespace(name, own))
        keyed[name] = {
            ContainerKey(each.key, "app"): usage[each.name]
            for each in own
            if each.name in (usage or {})
        }
    snapshot = Snapshot(tuple(namespaces), has_every_pod=has_every_pod)
    recording = Recording(snapshot, keyed, Span(end - 14 * DAY, end + 1))
    cluster = Cluster(source="prometheus", name=uid, uid=uid)
    return from_recording(recording, cluster, read_request(RecommendOptions(options)))


def diff(before, after, **options):
    """Compares two reports, or the reports of two lists of workloads."""
    before = report(before, THEN) if isinstance(before, list) else before
    after = report(after) if isinstance(after, list) else after
    return workflow.diff(before, after, DiffOptions(options))


def resized(workload, *sizes, at=0, pods=None):
    """The workload with its first `pods` pods, or all, resized in place."""
    new = [resources(size) for size in sizes]
    changed = [
        structs.replace(pod, spec=with_resources(pod.spec, new), resized_at=at)
        for pod in workload.pods[:pods]
    ]
    return structs.replace(workload, pods=(*changed, *workload.pods[len(changed) :]))


def uses(*periods, pod="web-0", start=NOW - 20 * DAY):
    """One pod's usage. Each period is its end and what is used until then."""
    ends, levels = [end for end, _ in periods], [amounts(text) for _, text in periods]
    times = np.arange(start + _STEP, ends[-1] + 1, _STEP)
    at = np.searchsorted(ends, times)
    cpu, memory = (np.array([each[r] for each in levels], float)[at] for r in ("cpu", "memory"))
    rates = Rates(times, cpu, np.full(len(times), _STEP))
    return PodUsage(pod, cpu=rates, memory=Readings(times, memory))


def as_first_released(made):
    """The report without the fields that the first release did not save."""
    old = {"share": None, "track_record": None, "labels": None}
    rows = (structs.replace(row, **old) for row in made.containers)
    return structs.replace(made, containers=tuple(rows))
