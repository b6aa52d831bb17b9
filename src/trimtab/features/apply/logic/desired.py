"""Turns a report into each workload's desired resources, and those into changes to fields."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.resources import (
    RESOURCES,
    SIDES,
    Amounts,
    Resource,
    Resources,
    Side,
    as_quantity,
    label,
    parse_amount,
    quantity_or_unset,
)
from trimtab.cluster.guard.model import ABSENT, Change, FieldPath, Named, Ref, Step
from trimtab.features.apply.model.status import Document
from trimtab.features.recommend.logic.patches import changed_resources, heap_changes, tuned_change
from trimtab.features.recommend.model.report import Cluster, Recommendation
from trimtab.k8s.pods import with_defaults, with_resources
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Container, Owner, PodSpec, Workload
from trimtab.sizing.model import Conversion


class WorkloadName(NamedTuple):
    namespace: str
    key: Owner

    def __str__(self) -> str:
        return f"{self.namespace}/{self.key}"


def name_of(workload: Ref) -> WorkloadName:
    return WorkloadName(workload.namespace, Owner(workload.kind, workload.name))


class Remark(NamedTuple):
    """A message to the user about one workload."""

    workload: WorkloadName
    code: str
    message: str
    shortfall: bool = False  # part of the report is not applied, so the command exits with 3


class Skip(Exception):
    """Raised to leave a workload or a pod unchanged, with a note code and the reason."""

    def __init__(self, code: str, message: str, *, shortfall: bool = True) -> None:
        super().__init__(message)
        self.code, self.message, self.shortfall = code, message, shortfall


class DesiredSizes(NamedTuple):
    """The report's rows for one workload, by container, in whole millicores and bytes."""

    name: WorkloadName
    rows: Mapping[str, Recommendation]

    @property
    def changes(self) -> bool:
        return self.resizes or self.tuned is not None

    @property
    def resizes(self) -> bool:
        return any(map(changed_resources, self.rows.values()))

    @property
    def changes_heap(self) -> bool:
        return any(map(heap_changes, self.rows.values()))

    @property
    def tuned(self) -> Conversion | None:
        """The change that `autoscale tune` proposes to the workload's HPA."""
        return tuned_change(self.rows.values())


class WorkloadPlan(NamedTuple):
    """The steps that are planned for one workload, and the remarks on them."""

    name: WorkloadName
    steps: tuple[Step, ...] = ()
    remarks: tuple[Remark, ...] = ()


def check_cluster(reported: Cluster, uid: str | None, server: str) -> None:
    if reported.source in ("demo", "file"):
        source = "the demo" if reported.source == "demo" else "a usage file"
        raise InputError(
            f"the report is of {source}, not of a cluster; run `trimtab recommend` on this "
            "cluster, or write to manifests with --files"
        )
    if not (reported.uid == uid if reported.uid and uid else reported.server == server):
        raise InputError(
            f"the report is from another cluster ({reported.name[:80]!r}, not the one at "
            f"{server}); choose that one with --context, or make a new report"
        )


def desired_sizes(rows: Iterable[Recommendation]) -> list[DesiredSizes]:
    """Groups a report's rows by workload, and keeps the report's order, the most urgent first."""
    found: dict[WorkloadName, dict[str, Recommendation]] = {}
    for row in rows:
        exact = structs.replace(
            row, current=_exact(row.current), recommended=_exact(row.recommended)
        )
        name = WorkloadName(row.namespace, Owner(row.kind, row.workload))
        found.setdefault(name, {})[row.container] = exact
    return [DesiredSizes(*each) for each in found.items()]


def _exact(sizes: Resources) -> Resources:
    def whole(amounts: Amounts) -> Amounts:
        return Amounts.of(lambda r: (a := amounts[r]) and parse_amount(r, as_quantity(r, a)))

    return Resources(whole(sizes.requests), whole(sizes.limits))


def wanted_sizes(
    desired: DesiredSizes, workload: Workload, namespace: Namespace
) -> dict[str, Resources]:
    """Returns each container's new size, or raises Skip if the workload differs from the report."""
    if any(row.uid and workload.uid and row.uid != workload.uid for row in desired.rows.values()):
        raise Skip("changed-since", "It was deleted and made again since the report.")
    present = with_defaults(workload.spec, namespace.limit_ranges).containers
    own = {each.name: each.resources for each in present if not each.injected}
    wanted = {}
    for name, row in desired.rows.items():
        if row.role == "injected":
            continue
        if name not in own:
            raise Skip("changed-since", f"It has lost container {name} since the report.")
        if difference := unexpected_value(own[name], row):
            raise Skip("changed-since", f"Someone changed it since the report: {difference}.")
        wanted[name] = row.recommended
    return wanted


def unexpected_value(present: Resources, row: Recommendation) -> str:
    """Describes a live request or limit that the report neither saw nor recommends, if any."""
    for resource in RESOURCES:
        for side in SIDES:
            now, then = present[side][resource], row.current[side][resource]
            if now not in (then, row.recommended[side][resource]):
                return (
                    f"the {label(resource)} {side[:-1]} of {row.container} is "
                    f"{quantity_or_unset(resource, now)}, not {quantity_or_unset(resource, then)}"
                )
    return ""


def resized(spec: PodSpec, sizes: Mapping[str, Resources]) -> PodSpec:
    return with_resources(spec, [sizes.get(each.name, each.resources) for each in spec.containers])


def differing(old: Resources, new: Resources) -> list[Resource]:
    return [r for r in RESOURCES if any(old[side][r] != new[side][r] for side in SIDES)]


def field_changes(
    root: Sequence[str], container: Container, written: Document, new: Resources
) -> Iterator[Change]:
    """Yields the Changes that set a container's resources to `new`. `written` has the old JSON."""
    section = "containers" if container.role == "main" else "initContainers"
    at: FieldPath = (*root, section, Named(container.name), "resources")
    for side in SIDES:
        for resource in RESOURCES:
            if (amount := new[side][resource]) != container.resources[side][resource]:
                old = (written.get(side) or {}).get(resource, ABSENT)
                value = ABSENT if amount is None else as_quantity(resource, amount)
                yield Change((*at, side, resource), old, value)


class SizeChange(NamedTuple):
    """One request or limit that a step changes. None means that it is unset."""

    container: str
    side: Side
    resource: Resource
    old: float | None
    new: float | None

    def amount_in(self, sizes: Mapping[str, Resources]) -> float | None:
        return sizes.get(self.container, Resources())[self.side][self.resource]

    def is_in(self, sizes: Mapping[str, Resources]) -> bool:
        return self.amount_in(sizes) == self.new


def size_changes(step: Step) -> Iterator[SizeChange]:
    """Yields the requests and limits that a step changes. An HPA's conversion has none."""
    for each in step.changes:
        match each.path:
            case (
                *_,
                Named(name),
                "resources",
                "requests" | "limits" as side,
                "cpu" | "memory" as r,
            ):
                yield SizeChange(name, side, r, _amount(r, each.old), _amount(r, each.new))


def _amount(resource: Resource, value: object) -> float | None:
    return None if value in (ABSENT, None) else parse_amount(resource, str(value))


def visible_changes(step: Step) -> list[SizeChange]:
    """Returns the changes that tell a new pod from an old one.

    A first request is left out where possible, since it may only repeat a default.
    """
    changes = list(size_changes(step))
    return [each for each in changes if each.side == "limits" or each.old is not None] or changes


def containers_of(template: Document) -> dict[str, Document]:
    sections = (template["spec"].get(name) or () for name in ("initContainers", "containers"))
    return {each["name"]: each for section in sections for each in section}
