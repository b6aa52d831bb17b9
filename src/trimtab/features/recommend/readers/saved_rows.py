"""One row of a saved report: its keys, and the figures that a person may have typed."""

import functools
import json
from difflib import get_close_matches
from typing import Any

import msgspec
from msgspec import Struct, inspect, structs

from trimtab.base.errors import InputError
from trimtab.base.resources import (
    MI,
    RESOURCES,
    SIDES,
    Amounts,
    Resource,
    Resources,
    Side,
    as_quantity,
    label,
    parse_amount,
)
from trimtab.features.recommend.logic.patches import changed_resources
from trimtab.features.recommend.model.report import Recommendation

_MOST: dict[Resource, float] = {"cpu": 4096, "memory": 2**47}  # beyond any node
_EXAMPLES = {"cpu": '"250m", or 0.25 for cores', "memory": '"512Mi", or a number of bytes'}


def read_row(data: Any, index: int) -> Recommendation:
    try:
        if not isinstance(data, dict):
            raise InputError("it is not a {...} object; delete it")
        check_keys(data, Recommendation)
        blank: dict[str, Any] = {"recommended": {}} if "recommended" in data else {}
        row = msgspec.convert(data | blank, Recommendation)
        row = structs.replace(row, recommended=_recommended(data, row))
        _check_limits(row)
    except msgspec.ValidationError as error:
        raise InputError(f"{row_name(data, index)}: {explain(error)}") from None
    except InputError as error:
        raise InputError(f"{row_name(data, index)}: {error}") from None
    return row


def row_name(data: Any, index: int) -> str:
    keys = ("namespace", "workload", "container") if isinstance(data, dict) else ()
    name = "/".join(str(data.get(key, "?"))[:253] for key in keys)
    return f"row {index + 1}" + (f" ({json.dumps(name)[1:-1]})" if name else "")


def explain(error: msgspec.ValidationError) -> str:
    cause = str(error)[:300].replace("`$.", "`")
    return f"{cause}; put it back as it was, and edit only `recommended`"


def check_keys(data: dict[str, Any], shape: type[Struct], at: str = "") -> None:
    """A key that we don't know is of a later release, unless it looks like one that we do."""
    fields = _fields(shape)
    if doubled := getattr(data, "doubled", None):
        raise InputError(f"{at + doubled[:80]!r} is set twice; keep one")
    for key, value in data.items():
        if key not in fields:
            absent = tuple(name for name in fields if name not in data)
            if meant := _like(key, absent, 0.6) or _like(key, tuple(fields), 0.9):
                raise InputError(f"unknown key {at + key[:80]!r}; did you mean {meant!r}?")
        elif inner := fields[key]:
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, dict):
                    check_keys(each, inner, f"{at}{key}.")


@functools.lru_cache(maxsize=256)
def _like(key: str, known: tuple[str, ...], cutoff: float) -> str | None:
    return next(iter(get_close_matches(key[:80].strip().lower(), known, 1, cutoff)), None)


@functools.cache
def _fields(shape: type[Struct]) -> dict[str, type[Struct] | None]:
    info = inspect.type_info(shape)
    assert isinstance(info, inspect.StructType)
    return {field.name: _struct_in(field.type) for field in info.fields}


def _struct_in(info: inspect.Type) -> type[Struct] | None:
    if isinstance(info, inspect.UnionType):
        return _struct_in(info.types[0])
    if isinstance(info, inspect.VarTupleType):
        return _struct_in(info.item_type)
    return info.cls if isinstance(info, inspect.StructType) else None


def _recommended(data: dict[str, Any], row: Recommendation) -> Resources:
    given = data["recommended"]
    if not isinstance(given, dict):
        raise InputError("`recommended` has no figures; to leave a container alone, delete its row")
    for key in given:
        if key not in SIDES and _like(key, (*SIDES, *RESOURCES), 0.6):
            raise InputError(f"`recommended` takes requests and limits, not {key[:80]!r}; move it")
    return Resources(
        *(_side(row, side, given.get(side, {}), data["current"].get(side, {})) for side in SIDES)
    )


def _side(row: Recommendation, side: Side, given: Any, current: dict[str, Any]) -> Amounts:
    if not isinstance(given, dict):
        raise InputError(f'recommended.{side} must be like {{"cpu": ..., "memory": ...}}; fix it')
    for key in given:
        # A later release that sizes another resource also says what it is now.
        if key not in RESOURCES and key not in current:
            raise InputError(f"recommended.{side} takes cpu and memory, not {key[:80]!r}; fix it")

    def figure(resource: Resource) -> float | None:
        try:
            return _figure(row, side, resource, given)
        except InputError as error:
            raise InputError(f"recommended.{side}.{resource} {error}") from None

    return Amounts.of(figure)


def _figure(
    row: Recommendation, side: Side, resource: Resource, given: dict[str, Any]
) -> float | None:
    now, value = row.current[side][resource], given.get(resource)
    if value is None:
        if now is None or (side == "limits" and resource in given):
            return None
        keep = f'write "{as_quantity(resource, now)}" to keep it'
        if side == "requests":
            raise InputError(f"is missing, and a request is never removed; {keep}")
        raise InputError(f"is missing; {keep}, or null to remove the limit")
    if type(value) in (int, float) and value == now:
        return now
    said = f"is {json.dumps(value)[:80]}"
    try:
        amount = parse_amount(resource, str(value).strip())
    except InputError:
        raise InputError(f"{said}, not a quantity; write it like {_EXAMPLES[resource]}") from None
    if amount != now and (doubt := _doubt(row, resource, value, amount)):
        raise InputError(f"{said}, {doubt}")
    # Float noise in a computed figure must not be rounded up.
    return round(value, 3) or amount if resource == "cpu" and type(value) is float else amount


def _doubt(row: Recommendation, resource: Resource, value: Any, amount: float) -> str | None:
    if amount <= 0:
        return f"which is not above zero; write it like {_EXAMPLES[resource]}"
    if resource == "memory" and amount < MI / 2:
        return f'which is only {amount:,.0f} in bytes; write it with its unit, like "512Mi"'
    if resource == "cpu" and str(value).strip()[-1].isdigit() and _many_cores(row, value, amount):
        cores = f', or "{amount * 1000:.0f}m" if you do mean cores' * (amount <= _MOST["cpu"])
        return f'which is {amount:g} cores; write "{amount:g}m" for millicores{cores}'
    if amount > _MOST[resource]:
        return f"which is more than any node has; write it like {_EXAMPLES[resource]}"
    return None


def _many_cores(row: Recommendation, value: Any, amount: float) -> bool:
    """trimtab writes cores with a decimal point, so a number without one is suspect sooner."""
    known = (row.current.requests.cpu, row.current.limits.cpu, row.estimate.cpu, row.usage.cpu_max)
    least, factor = (100, 10) if type(value) is float else (5, 2)
    return amount >= least and amount > factor * max(each or 0 for each in known)


def _check_limits(row: Recommendation) -> None:
    for resource in changed_resources(row):
        request, limit = (row.recommended[side][resource] for side in SIDES)
        if limit is None:
            continue
        name, top = label(resource), as_quantity(resource, limit)
        if request is None:
            raise InputError(f"the {name} limit of {top} would also be its request; set both")
        if request > limit:
            raise InputError(
                f"the {name} request of {as_quantity(resource, request)} is above its limit of "
                f"{top}; lower the request or raise the limit"
            )
