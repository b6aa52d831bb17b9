"""Collects the labels, and one annotation, that workloads inherit from templates and Namespaces.

Only reports need these, to group workloads, so a plain Snapshot and the operator do without them.
"""

from collections.abc import Iterator, Sequence

from msgspec import structs

from trimtab.base.grouping import group_by
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.controllers import Controller
from trimtab.k8s.workloads import Labels, Owner, Workload


class InheritedMetadata:
    """Gathers metadata while a Snapshot is read. Call `add` for each object, and then `applied`.

    It keeps no annotation but the one asked for, since annotations may hold credentials.
    """

    def __init__(self, annotation: str | None) -> None:
        self._annotation = annotation or ""
        # Both are by namespace and object. A Namespace object has no namespace.
        self._labels: dict[tuple[str, Owner], Labels] = {}
        self._values: dict[tuple[str, Owner], str] = {}

    def add(self, kind: str, item: api.Object) -> None:
        if kind == "Pod" and not self._annotation:
            return
        layers = [item]
        if isinstance(item, Controller):
            layers = [each for each in (item.template, item.spec.job_template, item) if each]
        key = item.metadata.namespace, Owner(kind, item.metadata.name)
        if kind != "Pod":
            self._labels[key] = _merged(*(each.metadata.labels or {} for each in layers))
        if self._annotation:
            values = ((e.metadata.annotations or {}).get(self._annotation, "") for e in layers)
            self._values[key] = next(filter(None, map(str.strip, reversed([*values]))), "")

    def applied(self, snapshot: Snapshot) -> Snapshot:
        """Returns the Snapshot with each workload's `inherited_labels` and `group_annotation`."""
        return structs.replace(snapshot, namespaces=tuple(map(self._applied, snapshot.namespaces)))

    def _applied(self, namespace: Namespace) -> Namespace:
        own = "", Owner("Namespace", namespace.name)
        children = group_by(sorted(namespace.parents), namespace.parents.__getitem__)

        def completed(workload: Workload) -> Workload:
            holders = [(namespace.name, each) for each in _template_holders(workload)]
            labels = (self._labels.get(key, {}) for key in (own, *reversed(holders)))
            if self._annotation and holders[0] not in self._values:
                holders += ((namespace.name, e) for e in _parts(workload, children[workload.key]))
            value = next(filter(None, map(self._values.get, (*holders, own))), None)
            return structs.replace(
                workload, inherited_labels=_merged(*labels), group_annotation=value
            )

        return structs.replace(namespace, workloads=tuple(map(completed, namespace.workloads)))


def _merged(*layers: Labels) -> dict[str, str]:
    """Merges sets of labels. A later value replaces an earlier one, unless it is empty."""
    return {key: value for layer in layers for key, value in layer.items() if value}


def _template_holders(workload: Workload) -> Iterator[Owner]:
    """Yields the workload, and then the object with its template, which a Rollout may borrow."""
    yield workload.key
    if workload.target:
        yield Owner(workload.target.kind, workload.target.name)


def _parts(workload: Workload, children: Sequence[Owner]) -> Iterator[Owner]:
    """Yields the pods, Jobs and ReplicaSets that stand in for a workload that was not listed."""
    for pod in sorted(workload.pods, key=lambda pod: (pod.active, pod.created), reverse=True):
        yield from filter(None, (pod.owner, Owner("Pod", pod.name)))
    yield from children
