"""Keeps a patched workload valid for its next client-side apply, such as an upgrade by Helm 3.

Such an apply restores the figures that its manifest has, and keeps those that it lacks. Where a
manifest has only a request or only a limit, that can leave the request above the limit. The live
template no longer shows the manifest once it is patched, so an annotation remembers those figures.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from trimtab.base.errors import InputError
from trimtab.base.resources import SIDES, Resource, Resources, as_quantity, label, parse_amount
from trimtab.cluster.guard.logic.fields import map_at, value_at
from trimtab.cluster.guard.logic.managed_fields import FIELD_MANAGER
from trimtab.cluster.guard.model import ABSENT, Change
from trimtab.features.apply.logic.cautions import Caution, managing_tool
from trimtab.features.apply.logic.desired import DesiredSizes, Skip, differing
from trimtab.features.apply.model.status import Document, LiveWorkload
from trimtab.k8s.annotations import MANIFEST_RESOURCES
from trimtab.k8s.workloads import Container, template_path

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_ANNOTATION = ("metadata", "annotations", MANIFEST_RESOURCES)
_WITHOUT_MANIFEST = (FIELD_MANAGER, "kubectl-edit", "kubectl-patch", "kubectl-set")

_Figures = dict[str, float]  # by side; a side that the manifest lacks is left out
_Remembered = dict[str, dict[str, str]]  # quantities by CONTAINER/RESOURCE, and then by side


def protect_next_deployment(
    live: LiveWorkload, declared: Mapping[str, Resources]
) -> Iterator[Change]:
    """Yields any change to the annotation, or raises Skip if the next deployment would fail."""
    if not (tool := _client_side_tool(live.holder.body)):
        return
    written = value_at(live.holder.body, _ANNOTATION)
    before = _remembered(written)
    after = dict(before)
    for container in (each for each in live.spec.containers if each.name in declared):
        new = declared[container.name]
        for resource in differing(container.resources, new):
            key = f"{container.name}/{resource}"
            manifest = _manifest_figures(live, container, resource, after.pop(key, None))
            request, limit = (manifest.get(side) or new[side][resource] for side in SIDES)
            if request and limit and request > limit:
                raise Skip(
                    "managed",
                    f"{tool} manages it, and its next deployment would be refused: that restores "
                    f"only one {label(resource)} figure of {container.name}, and leaves the "
                    "request above the limit. Write both to the manifest or the values.",
                )
            if len(manifest) < len(SIDES):
                after[key] = {side: as_quantity(resource, each) for side, each in manifest.items()}
    if after != before:
        yield Change(_ANNOTATION, written, msgspec.json.encode(after).decode() if after else ABSENT)


def protect_heaps(
    live: LiveWorkload, desired: DesiredSizes, declared: Mapping[str, Resources]
) -> Iterator[Caution]:
    """Raises Skip if the next deployment would restore a heap, and keep a limit made for another.

    A deployment restores the heap flag, but it keeps a memory limit that its manifest lacks.
    """
    body = live.holder.body
    applied = any(each.get("operation") == "Apply" for each in _managers(body))
    if not (tool := managing_tool(body) or _client_side_tool(body) or "An applier" * applied):
        return
    remembered = _remembered(value_at(body, _ANNOTATION))
    for container in live.spec.containers:
        row = desired.rows.get(container.name)
        if not (row and row.heap and row.heap.changes and declared[row.container].limits.memory):
            continue
        earlier = remembered.get(f"{container.name}/memory")
        manifest = _manifest_figures(live, container, "memory", earlier)
        grows = (row.heap.recommended or 0) > (row.heap.current or 0)
        # The guard hands an added limit to the request's server-side applier, which removes it.
        if not (grows or "limits" in manifest or (applied and manifest)):
            raise Skip(
                "managed",
                f"{tool} manages it, and its next deployment would restore the larger heap of "
                f"{container.name} but keep the new memory limit, which its manifest lacks. "
                "Write both to the manifest with --files DIR, or to the chart's values.",
            )
    if tool in ("Argo CD", "Flux"):
        yield Caution(
            "managed",
            f"If {tool} is set to ignore differences in resources, it will restore the heap but "
            "not the memory limit, and the pods may be OOM-killed. In that case, use --files DIR.",
        )


def _managers(body: Document) -> list[Document]:
    entries = map_at(body, "metadata").get("managedFields") or ()
    return [each for each in entries if not each.get("subresource")]


def _client_side_tool(body: Document) -> str:
    """Names the tool that deploys an object with a client-side apply, or returns "" if none does.

    A server-side apply removes a figure that it lacks, since the guard hands it that field.
    """
    if any(each.get("operation") == "Apply" for each in _managers(body)):
        return ""
    applied = _LAST_APPLIED in map_at(body, "metadata", "annotations")
    return managing_tool(body) or "kubectl apply" * applied


def _remembered(annotation: object) -> _Remembered:
    with suppress(msgspec.DecodeError):  # it is absent, or someone has edited it
        return msgspec.json.decode(str(annotation), type=_Remembered)
    return {}


def _manifest_figures(
    live: LiveWorkload, container: Container, resource: Resource, remembered: dict[str, str] | None
) -> _Figures:
    """Returns a resource's figures in the manifest. One deployed since overrides the annotation."""
    figures: _Figures = {}
    for side in SIDES:
        amount = container.resources[side][resource]
        if remembered is not None and not _is_deployed(live, container, side, resource):
            with suppress(InputError):  # someone has edited the annotation
                amount = parse_amount(resource, remembered[side]) if side in remembered else None
        if amount:
            figures[side] = amount
    return figures


def _is_deployed(live: LiveWorkload, container: Container, side: str, resource: Resource) -> bool:
    """Whether a figure was last written by a field manager that applies a manifest."""
    section = "containers" if container.role == "main" else "initContainers"
    containers = (*template_path(live.holder.ref.kind), "spec", section)
    path = (
        *(f"f:{part}" for part in containers),
        f'k:{{"name":"{container.name}"}}',
        *(f"f:{part}" for part in ("resources", side, resource)),
    )
    return any(
        value_at(each.get("fieldsV1"), path) is not ABSENT
        for each in _managers(live.holder.body)
        if each.get("manager") not in _WITHOUT_MANIFEST
    )
