"""Checks the proposals in a saved `autoscale tune -o json`, which a person may have edited.

`apply` carries out each HPA's rows. Its `proposed` repeats their figures, so an edit to only one
of the two is refused: nothing shows which of them the user meant.
"""

import json
from collections.abc import Sequence
from typing import Any

from trimtab.base.errors import InputError
from trimtab.base.resources import as_quantity, parse_amount
from trimtab.features.recommend.logic.patches import changed_resources
from trimtab.features.recommend.model.report import Recommendation
from trimtab.sizing.model import Conversion

TUNE_AGAIN = "save one with `trimtab autoscale tune -o json > FILE`"
_MOST_REPLICAS = 2**31 - 1
_SETTINGS = ("requests", "target_type", "target", "min_replicas", "max_replicas")


def check_proposal(entry: dict[str, Any], rows: Sequence[Recommendation]) -> bool:
    """Refuses an HPA's entry if its figures conflict. Returns whether its rows carry it out."""
    current, proposed = entry.get("current"), entry.get("proposed")
    for key in _SETTINGS:
        if not all(isinstance(each, dict) and key in each for each in (current, proposed)):
            raise InputError(f"its `current` or `proposed` lacks {key!r}; put it back as it was")
    assert isinstance(current, dict) and isinstance(proposed, dict)
    tuned = [each for row in rows for each in row.conversions if each.previous]
    if not tuned:
        differs = any(current[key] != proposed[key] for key in _SETTINGS)
        return not differs and not any(map(changed_resources, rows))
    if any(each != tuned[0] for each in tuned):
        raise InputError("its rows have different `conversions`; make the same edit in each")
    _check_settings(tuned[0], rows)
    _check_agreement(proposed, tuned[0], rows)
    return True


def _check_settings(tuned: Conversion, rows: Sequence[Recommendation]) -> None:
    assert tuned.previous
    least, most = tuned.min_replicas, tuned.max_replicas
    if least is None or most is None or tuned.resource != "cpu":
        raise InputError("its conversion lacks a CPU target or a bound; put it back as it was")
    if least < 1 and least != tuned.previous.min_replicas:
        raise InputError(f"min_replicas is {least}; give 1 or more")
    if not max(1, least) <= most <= _MOST_REPLICAS:
        raise InputError(f"max_replicas is {most}; give from {max(1, least)} to {_MOST_REPLICAS:,}")
    measured = (r for r in rows if r.role != "init" and tuned.container in (None, r.container))
    request = sum(row.recommended.requests.cpu or 0 for row in measured)
    target, example = tuned.average_value, "it is in cores, like 0.25 for 250m"
    if target < 0.001:
        raise InputError(f"average_value is {target:g}, which is under a millicore; {example}")
    if target > max(request + 0.0005, tuned.previous.average_value):
        raise InputError(
            f"average_value is {target:g}, above the CPU request of {as_quantity('cpu', request)}, "
            f"so pods would be overloaded before the HPA adds one; {example}"
        )


def _check_agreement(
    proposed: dict[str, Any], tuned: Conversion, rows: Sequence[Recommendation]
) -> None:
    requests = proposed["requests"] if isinstance(proposed["requests"], dict) else {}
    pairs: list[tuple[str, Any, str, float | None]] = [
        ("min_replicas", proposed["min_replicas"], "min_replicas", tuned.min_replicas or 1),
        ("max_replicas", proposed["max_replicas"], "max_replicas", tuned.max_replicas),
    ]
    if proposed["target_type"] == "AverageValue":
        pairs.append(("target", proposed["target"], "average_value", tuned.average_value))
    elif proposed["target"] != tuned.utilization:
        raise InputError("apply sets only an AverageValue; put proposed.target_type back")
    by_name = {row.container: row for row in rows}
    for name, request in requests.items():
        if name not in by_name:
            raise InputError(
                f"it has no row for container {name[:80]!r}, whose request the target relies on; "
                "put that back, or delete the HPA's whole entry"
            )
        cores = by_name[name].recommended.requests.cpu
        pairs.append((f"requests.{name}", request, "recommended.requests.cpu", cores))
    for key, given, row_key, value in pairs:
        if not _equal(given, value):
            raise InputError(
                f"proposed.{key} is {json.dumps(given)[:80]}, but {row_key} under its "
                f"`containers` is {json.dumps(value)}; give both the figure that you want"
            )


def _equal(given: Any, value: float | None) -> bool:
    try:
        return given == value or abs(parse_amount("cpu", str(given)) - (value or 0)) < 0.0005
    except InputError:
        return False
