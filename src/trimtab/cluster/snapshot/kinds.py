"""Defines the kinds that a Snapshot is built from, and the notes for those that were not read."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from trimtab.base.notes import Note, some_of
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.snapshot import entries
from trimtab.cluster.snapshot.builder import NamespaceBuilder
from trimtab.k8s.owners import API_VERSIONS
from trimtab.k8s.wire import autoscalers, controllers, convert, quantities
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import plural_of


class Kind(NamedTuple):
    """Says how to list, decode and add the objects of one kind."""

    api_version: str
    name: str
    purpose: str  # what is skipped if it cannot be listed
    item: type[api.Object]
    keep: Callable[[Any], Any]  # from an item to what `add` takes
    add: Callable[[NamespaceBuilder, Any], None]
    rare: bool = False  # failing to list it matters only where it owns an object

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
    return Kind(API_VERSIONS[name], name, purpose, controllers.Controller, keep, add, rare)


PODS = Kind("v1", "Pod", "the workloads", api.Pod, convert.pod, NamespaceBuilder.add_pod)
JOBS = _controllers("Job", "the owners and templates of Jobs")
AUTOSCALERS = Kind(
    "autoscaling/v2",
    "HorizontalPodAutoscaler",
    "the check for HPAs (without it, a request that an HPA could scale on is not changed)",
    autoscalers.Hpa,
    entries.of_autoscaler,
    NamespaceBuilder.add_autoscaler,
)
LIMIT_RANGES = Kind(
    "v1",
    "LimitRange",
    "LimitRange bounds",
    quantities.LimitRangeObject,
    quantities.limit_ranges,
    NamespaceBuilder.add_limit_ranges,
)
QUOTAS = Kind(
    "v1",
    "ResourceQuota",
    "quota bounds",
    quantities.ResourceQuota,
    quantities.quota,
    NamespaceBuilder.add_quota,
)
CONTROLLERS = (
    *map(_controllers, ("Deployment", "StatefulSet", "DaemonSet")),
    _controllers("ReplicaSet", "the owners of ReplicaSets"),
    JOBS,
    _controllers("CronJob"),
    _controllers("Rollout", rare=True),
    _controllers("ReplicationController", rare=True),
)
KINDS = (PODS, *CONTROLLERS, AUTOSCALERS, LIMIT_RANGES, QUOTAS)
IN_ORDER = (JOBS, PODS)  # so that the pods of finished Jobs need not be kept

NODE_SIZES = "the check of node sizes"
SCALED_OBJECTS = "the check for paused ScaledObjects"
NAMESPACE_ANNOTATIONS = "the settings in Namespace annotations"


def unreadable_note(kind: Kind, namespace: str, name: str, problem: str) -> Note:
    return Note("unreadable-object", f"{kind.name} {namespace}/{name} was left out: {problem}.")


def forbidden_note(what: str, verb: str, resource: str) -> Note:
    return Note("skipped-check", f"Skipped {what}: it needs `{verb}` on {resource}.")


def unlisted_notes(kind: Kind, refusals: Mapping[str, HttpError]) -> Iterator[Note]:
    """Yields notes on the namespaces where listing a kind failed. `refusals` are by namespace."""
    for status in {error.status for error in refusals.values()}:
        names = [name for name, error in refusals.items() if error.status == status]
        what = f"{kind.purpose} in {some_of(names)}"
        if status == 403:
            yield forbidden_note(what, "list", kind.resource)
        else:
            why = (
                f"{kind.api_version} {kind.plural} answered {status} ({refusals[names[0]].detail})"
            )
            yield Note("skipped-check", f"Skipped {what}: {why}.")
