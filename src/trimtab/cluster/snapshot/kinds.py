"""The kinds that are listed in each namespace, and what is lost without each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from trimtab.cluster.snapshot import entries
from trimtab.cluster.snapshot.assemble import NamespaceBuilder
from trimtab.k8s.owners import API_VERSIONS
from trimtab.k8s.wire import autoscalers, convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import plural_of


class Kind(NamedTuple):
    api_version: str
    name: str
    purpose: str  # what it buys
    item: type[api.Object]
    keep: Callable[[Any], Any]  # from an item to what `add` takes
    add: Callable[[NamespaceBuilder, Any], None]
    rare: bool = False  # it is missed only where something belongs to one

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def plural(self) -> str:
        return plural_of(self.name)

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    def path(self, namespace: str | None) -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/{'apis' if self.group else 'api'}/{self.api_version}{scope}/{self.plural}"


def _controllers(name: str, purpose: str = "", *, rare: bool = False) -> Kind:
    keep, add = partial(entries.of_controller, name), NamespaceBuilder.add_controller
    purpose = purpose or f"the templates of {name}s"
    return Kind(API_VERSIONS[name], name, purpose, api.Controller, keep, add, rare)


PODS = Kind("v1", "Pod", "the workloads", api.Pod, entries.of_pod, NamespaceBuilder.add_pod)
JOBS = _controllers("Job", "the owners and templates of Jobs")
AUTOSCALERS = Kind(
    "autoscaling/v2",
    "HorizontalPodAutoscaler",
    "the check for HPAs (without it, a request that an HPA could scale on is not changed)",
    autoscalers.Item,
    entries.of_autoscaler,
    NamespaceBuilder.add_autoscaler,
)
KINDS = (
    PODS,
    *map(_controllers, ("Deployment", "StatefulSet", "DaemonSet")),
    _controllers("ReplicaSet", "the owners of ReplicaSets"),
    JOBS,
    _controllers("CronJob"),
    _controllers("Rollout", rare=True),
    _controllers("ReplicationController", rare=True),
    AUTOSCALERS,
    Kind(
        "v1",
        "LimitRange",
        "LimitRange bounds",
        api.LimitRange,
        lambda item: tuple(convert.limit_ranges(item)),
        NamespaceBuilder.add_limit_ranges,
    ),
    Kind(
        "v1", "ResourceQuota", "quota bounds", api.Quota, convert.quota, NamespaceBuilder.add_quota
    ),
)
IN_ORDER = (JOBS, PODS)  # so that the pods of finished Jobs need not be kept

NODE_SIZES = "the check of node sizes"
NAMESPACE_ANNOTATIONS = "the settings in Namespace annotations"
