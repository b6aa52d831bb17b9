"""When CPU is no longer followed hour by hour, no pod may be left with the night's request."""

from collections.abc import Iterator

from msgspec.structs import replace

from trimtab.cluster.guard.plan import Step
from trimtab.features.apply.logic.resizes import ResizePlanner, resize_step, scaled_resources
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload
from trimtab.operator.automation.logic.targets import raised


def at_daily_cpu(status: AutomationStatus) -> AutomationStatus:
    """The same status, unless its running pods were to have less CPU than new ones."""
    containers = (
        replace(each, running=raised(each.running, each.new_pod, "cpu"))
        for each in status.containers
    )
    return replace(status, containers=tuple(containers))


def parting_steps(
    status: AutomationStatus, workload: Workload, namespace: Namespace, standing: LiveWorkload
) -> Iterator[Step]:
    planner = ResizePlanner(namespace, {}, None, (), 0)
    scaled = scaled_resources(workload, namespace, "")
    daily = {each.name: each.new_pod for each in status.containers}
    for pod in (each for each in standing.pods if each.resized_by_us):
        own = pod.sizes()
        goals = {name: raised(own[name], daily[name], "cpu") for name in own.keys() & daily}
        sizes = planner.admissible(pod, planner.allowed(pod, goals, scaled, []), [])
        yield from resize_step(standing, pod, sizes, "to the daily figure, as the hourly mode ends")
