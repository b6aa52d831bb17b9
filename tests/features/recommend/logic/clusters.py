"""Small whole clusters with their usage, taken through the same steps as a scan."""

import numpy as np
from msgspec import structs

from tests.support.builders import NOW, WINDOW, amounts, node, workload
from trimtab.base.series import Rates, Readings
from trimtab.base.times import MINUTE
from trimtab.features.recommend.model.report import Cluster
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.recommend import from_recording
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.pods import with_resources
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import SharedMetadata
from trimtab.usage.samples import ContainerKey, PodUsage, Recording

_STEP = 5 * MINUTE


def nodes(count=8, size="4 16Gi", prefix="n", **fields):
    return [node(size, f"{prefix}{number}", **fields) for number in range(count)]


def running(size, replicas=8, *, on=None, marks=None, **fields):
    """Pod number N is on node nN, unless `on` names the nodes. `marks` is more of each Pod."""
    made = workload(size, replicas=replicas, **fields)
    names = on or [f"n{number}" for number in range(replicas)]
    marks, pods = dict(marks or {}), zip(made.pods, names, strict=True)
    marks["metadata"] = SharedMetadata(
        "", marks.pop("labels", {}), static=marks.pop("static", False)
    )
    return structs.replace(
        made, pods=tuple(structs.replace(pod, node=name, **marks) for pod, name in pods)
    )


def uses(text, when=lambda ago: ago >= 0):
    """One pod's level usage, at those times of the window whose age passes `when`."""
    times = np.arange(WINDOW.start + _STEP, NOW + 1, _STEP)
    times, used = times[when(NOW - times)], amounts(text)
    cpu = Rates(times, np.full(len(times), used.cpu), np.full(len(times), _STEP))
    return PodUsage("", cpu=cpu, memory=Readings(times, np.full(len(times), float(used.memory))))


def scan(cluster, workloads, usage, *, quotas=(), has_every_pod=True, **options):
    """`usage` holds, by workload name, what each of its pods uses."""
    namespaces, keyed = [], {}
    for name in dict.fromkeys(each.namespace for each in workloads):
        own = tuple(each for each in workloads if each.namespace == name)
        namespaces.append(Namespace(name, own, quotas=tuple(quotas)))
        keyed[name] = {
            ContainerKey(each.key, "app"): [
                pod._replace(pod=f"{each.name}-{n}") for n, pod in enumerate(usage[each.name])
            ]
            for each in own
            if each.name in usage
        }
    snapshot = Snapshot(tuple(namespaces), tuple(cluster), has_every_pod=has_every_pod)
    request = read_request(RecommendOptions(options))
    return from_recording(
        Recording(snapshot, keyed, WINDOW), Cluster(source="prometheus", name="test"), request
    )


def row_of(report, name):
    (row,) = (each for each in report.containers if each.workload == name)
    return row


def with_advice(workloads, report, *, in_place=False):
    """The workloads once the advice is applied. A resize in place leaves their templates."""

    def applied(each):
        sizes = [row_of(report, each.name).recommended]
        pods = (structs.replace(pod, spec=with_resources(pod.spec, sizes)) for pod in each.pods)
        spec = each.spec if in_place else with_resources(each.spec, sizes)
        return structs.replace(each, spec=spec, pods=tuple(pods))

    return [applied(each) for each in workloads]


def changes_nothing(report):
    return all(row.recommended == row.current for row in report.containers)
