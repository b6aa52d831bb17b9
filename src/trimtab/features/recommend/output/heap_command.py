"""Writes the jq program with which a kubectl user changes a heap flag in a live workload.

A report holds only the flag, since the rest of its variable may hold passwords. So the command
reads the workload, and the program turns it into a merge patch for exactly that version.
"""

import json
import re
from collections.abc import Iterator

from trimtab.features.recommend.logic.patches import Edit, Patch

_FUNCTIONS = (
    "def need(f): if any(f; .) then . "
    'else error("the heap setting has changed since the report") end; '
    "def swap(f; $flag; $old; $new): need([f | strings | scan($flag)] | unique == [$old]) "
    "| f |= gsub($flag; $new);"
)
_SIZE = "[0-9][0-9.]*[A-Za-z]*"


def jq_program(patch: Patch) -> str:
    """Returns a program that fails, and so changes nothing, unless each flag is as reported."""
    steps = []
    for edit in (each for each in patch.edits if each.new):
        containers = ".".join(("", *patch.template_path, edit.section))
        container = f"{containers}[] | select(.name == {json.dumps(edit.row.container)})"
        steps += [f"need({container})", f"({container}) |= ({' | '.join(_assignments(edit))})"]
    steps.append("{metadata: {resourceVersion: .metadata.resourceVersion}, spec}")
    return f"{_FUNCTIONS} {' | '.join(steps)}"


def _assignments(edit: Edit) -> Iterator[str]:
    for change in edit.heap:
        place = change.location
        field = f".{place.field}[{place.index}]"
        if place.field == "env":
            field = f".env[]? | select(.name == {json.dumps(place.variable)}) | .value"
        flag = re.sub(f"{_SIZE}$", "", change.old) + _SIZE
        yield f"swap({field}; {'; '.join(map(json.dumps, (flag, change.old, change.new)))})"
    for side, amounts in edit.new.items():
        for resource, amount in amounts.items():
            field = f".resources.{side}.{resource}"
            yield f"del({field})" if amount is None else f"{field} = {json.dumps(amount)}"
