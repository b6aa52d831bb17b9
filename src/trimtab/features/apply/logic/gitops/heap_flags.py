"""Finds a container's heap flags in its manifest, and gives their variables the new values."""

from collections.abc import Iterator

from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.helm.output import whereabouts
from trimtab.features.apply.logic.gitops.manifests import CannotEdit, Manifest
from trimtab.features.apply.logic.gitops.parsing import FieldPath, YamlNode
from trimtab.features.apply.logic.gitops.yaml_edits import WithNewFlags
from trimtab.features.recommend.logic.patches import Edit
from trimtab.k8s.runtimes.model import HeapLocation
from trimtab.k8s.runtimes.substitution import settings_of, substituted
from trimtab.k8s.runtimes.table import FLAG_VARIABLES


def for_heap(
    cache: FileCache, manifest: Manifest, edit: Edit, at: FieldPath
) -> dict[FieldPath, WithNewFlags]:
    """Lists the values to change in the container at `at`, or raises CannotEdit if it is stale."""
    container, desired = manifest.tree.at(*at), dict[FieldPath, WithNewFlags]()
    known = {token for each in edit.heap for token in (each.old, each.new)}
    for change in edit.heap:
        field = _field_of(container, change.location)
        earlier = desired.get((*at, *field))
        text = earlier or container.at(*field).text
        new = substituted(text, change.old, change.new)
        others = _texts_with_flags(container) if change.old.startswith("-") else ()
        if new is None or any(settings_of(change.old, each) - known for each in others):
            raise CannotEdit(
                f"The heap setting of {edit.row.container} "
                f"{whereabouts(cache, manifest.written)} "
                f"is not the report's {change.old} in {change.location}. If something fills it "
                "in, change it there. Otherwise deploy or pull what differs, and make a new report."
            )
        if new != text:
            flags = (*(earlier.flags if earlier else ()), (change.old, change.new))
            desired[*at, *field] = WithNewFlags(new, flags)
    return desired


def _field_of(container: YamlNode, place: HeapLocation) -> FieldPath:
    if place.field != "env":
        return place.field, place.index
    names = [each.at("name").text for each in container.at("env").items]
    once = names.count(place.variable) == 1
    return "env", names.index(place.variable) if once else len(names), "value"


def _texts_with_flags(container: YamlNode) -> Iterator[str]:
    for each in container.at("env").items:
        if each.at("name").text in FLAG_VARIABLES:
            yield each.at("value").text
    yield from (each.text for key in ("command", "args") for each in container.at(key).items)
