"""Plans the return from hourly CPU to the daily figure, so that no pod keeps a night's request.

The daily figure is the CPU that new pods get, unless the coming hour needs more. Only the stored
status is needed to find it, so it can be given back without a valid Policy or any usage history.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from trimtab.cluster.guard.model import Step
from trimtab.features.apply.logic.cautions import Caution
from trimtab.features.apply.logic.resizes import (
    ResizePlanner,
    is_scaled,
    resize_step,
    scaled_resources,
)
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload
from trimtab.operator.automation.logic.resizing import is_sized_by_us
from trimtab.operator.automation.logic.spare_quota import SpareQuota
from trimtab.operator.automation.logic.targets import at_most_daily, raised


def at_daily_cpu(status: AutomationStatus) -> AutomationStatus:
    """Returns the status with each running pod's CPU target raised to that of new pods."""
    containers = (
        replace(each, running=raised(each.running, each.new_pod, "cpu"))
        for each in status.containers
    )
    return replace(status, containers=tuple(containers), hourly=False)


def daily_cpu_steps(
    status: AutomationStatus,
    workload: Workload,
    namespace: Namespace,
    live: LiveWorkload,
    waiting: list[Caution] | None = None,
) -> Iterator[Step]:
    """Yields resizes up to the daily CPU, or to the template's if an HPA now scales on it.

    A caller that can try again passes `waiting`. Missing replicas then keep their room in the
    quotas, and the list gets a caution for each increase that is held back.
    """
    quota = SpareQuota(namespace)
    planner = ResizePlanner(namespace, {}, None, (), 0)
    scaled = scaled_resources(workload, namespace, "")
    daily = {
        c.name: c.template if is_scaled(scaled, c.name, "cpu") else at_most_daily(c, c.new_pod)
        for c in status.containers
    }
    for pod in (each for each in live.pods if each.node and is_sized_by_us(each)):
        own = pod.sizes()
        desired = {name: raised(own[name], daily[name], "cpu") for name in own.keys() & daily}
        sizes = planner.allowed(pod, desired, {}, [])
        if waiting is not None:
            sizes = quota.fitted(pod.spec, sizes, waiting)
        sizes = planner.admissible(pod, sizes, [])
        quota.charge(pod.spec, sizes)
        yield from resize_step(live, pod, sizes, "to the daily figure, as the hourly mode ends")
