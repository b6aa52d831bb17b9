"""Compares two renders of a release, to prove that an edit changes only what it is meant to."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trimtab.features.apply.logic.gitops.helm.keys import WantedFields, same_figure
from trimtab.features.apply.logic.gitops.helm.output import (
    ObjectName,
    ReleaseOutput,
    RenderedField,
)
from trimtab.features.apply.logic.gitops.helm.values import leaves
from trimtab.features.apply.logic.gitops.manifests import Manifest
from trimtab.features.apply.logic.gitops.parsing import ABSENT, FieldPath, YamlNode

_CHECKSUM = re.compile(r"[0-9a-f]{32,128}")
_ALL_OBJECTS = ObjectName("the list of", "", "objects")


class OutputDifference(NamedTuple):
    """Locates one line of one field that differs between two renders."""

    field: RenderedField  # as it is named in the first render
    line: int = 0
    is_checksum: bool = False

    @property
    def restarts_pods(self) -> bool:
        return self.field.path[0] != "metadata"


def missed(after: ReleaseOutput, wanted: WantedFields) -> list[RenderedField]:
    """Lists the fields that do not have their wanted value.

    A figure that is rendered as null is not removed, since the API server reads it as zero.
    """
    return [
        field
        for field, value in wanted.items()
        if not same_figure(after.at(field).text or None, value)
        or (value is None and "resources" in field.path and after.at(field) is not ABSENT)
    ]


def side_effects(
    before: ReleaseOutput, after: ReleaseOutput, wanted: WantedFields
) -> list[OutputDifference]:
    """Lists what differs besides the wanted fields.

    A changed checksum in an annotation does no harm unless it restarts pods that would otherwise
    keep running. Whatever it is the checksum of is compared by itself.
    """
    resized = {field.owner for field in wanted}
    return [
        each
        for each in differences(before, after)
        if each.field not in wanted
        and not (each.is_checksum and (each.field.owner in resized or not each.restarts_pods))
    ]


def differences(before: ReleaseOutput, after: ReleaseOutput) -> Iterator[OutputDifference]:
    """Yields every difference. Objects are paired by position, since a name may be random."""
    old, new = ([each.tree for each in output.build.manifests] for output in (before, after))
    if len(old) != len(new) or len(before.other_documents) != len(after.other_documents):
        yield OutputDifference(RenderedField(_ALL_OBJECTS, ()))
        return
    for manifest, tree in zip(before.build.manifests, new, strict=True):
        yield from _compared(ObjectName.of(manifest), manifest.tree, tree)
    for one, other in zip(before.other_documents, after.other_documents, strict=True):
        if one != other:
            first, second = before.objects(one), after.objects(other)
            owner = ObjectName.of(Manifest.of(first[0])) if first else _ALL_OBJECTS
            if len(first) == len(second) == 1:
                yield from _compared(owner, first[0], second[0])
            else:
                yield from _compared(owner, YamlNode(one), YamlNode(other))


def _compared(owner: ObjectName, one: YamlNode, other: YamlNode) -> Iterator[OutputDifference]:
    old, new = _scalars(one), _scalars(other)
    for path in old | new:
        before, after = old.get(path), new.get(path)
        if before == after or ("resources" in path and same_figure(before, after)):
            continue
        is_checksum = path[-2:-1] == ("annotations",) and all(
            _CHECKSUM.fullmatch(each or "") for each in (before, after)
        )
        lines = [(each or "").split("\n") for each in (before, after)]
        for number in range(max(map(len, lines))):
            if lines[0][number : number + 1] != lines[1][number : number + 1] or not (
                before and after
            ):
                yield OutputDifference(RenderedField(owner, path), number, is_checksum)


def _scalars(tree: YamlNode) -> dict[FieldPath, str]:
    """Maps each path to its scalar. A null counts as absent, except as a container's figure."""
    return {
        path: node.text
        for path, node in leaves(tree)
        if node.text
        or (node.value is not None and path[-1:] != ("resources",))
        or path[-3:-2] == ("resources",)
    }


def unexplained(
    effects: list[OutputDifference], before: ReleaseOutput, again: ReleaseOutput
) -> list[OutputDifference]:
    """Drops the differences that a second render of the same values has too, such as passwords."""
    noise = {each for each in differences(before, again) if each.field.path}
    return [each for each in effects if each not in noise]
