"""Converts maps of resource quantities, and the LimitRanges and ResourceQuotas made of them."""

import msgspec
from msgspec import field

from trimtab.base.quantity import Quantity
from trimtab.base.resources import RESOURCES, Amounts, Resource, Resources, parse_amount
from trimtab.k8s.snapshot import LimitRange, Quota
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Requirement

_NO_AMOUNTS, _NO_RESOURCES = Amounts(), Resources()


class _Limit(api.Fields):
    type: str
    min: api.Quantities | None = None
    max: api.Quantities | None = None
    default: api.Quantities | None = None
    default_request: api.Quantities | None = None
    max_limit_request_ratio: api.Quantities | None = None


class _LimitRangeSpec(api.Fields):
    limits: list[_Limit] | None = None


class LimitRangeObject(api.Object):
    spec: _LimitRangeSpec = field(default_factory=_LimitRangeSpec)


class _QuotaFields(api.Fields):
    hard: api.Quantities | None = None
    used: api.Quantities | None = None
    scopes: list[str] | None = None
    scope_selector: api.Json | None = None


class ResourceQuota(api.Object):
    spec: _QuotaFields = field(default_factory=_QuotaFields)
    status: _QuotaFields = field(default_factory=_QuotaFields)


def amounts(quantities: api.Quantities | None, prefix: str = "") -> Amounts:
    """Parses the CPU and the memory, whose keys may have a prefix such as `limits.`."""

    def amount(resource: Resource) -> float | None:
        text = (quantities or {}).get(prefix + resource)
        return None if text is None else parse_amount(resource, str(text))

    return Amounts.of(amount) if quantities else _NO_AMOUNTS


def other_amounts(quantities: api.Quantities | None) -> dict[str, float]:
    """Parses every resource but CPU and memory, in whole units."""
    others = (each for each in (quantities or {}).items() if each[0] not in RESOURCES)
    return {name: parse_amount("memory", str(text)) for name, text in others}


def resources(written: api.Json | None) -> Resources:
    """Parses the `resources` of a container or a pod."""
    if not written:
        return _NO_RESOURCES
    sides = msgspec.convert(written, api.Requirements)
    return Resources(amounts(sides.requests), amounts(sides.limits))


def limit_ranges(item: LimitRangeObject) -> tuple[LimitRange, ...]:
    return tuple(
        LimitRange(
            name=item.metadata.name,
            scope="Pod" if limit.type == "Pod" else "Container",
            minimum=amounts(limit.min),
            maximum=amounts(limit.max),
            max_ratio=_ratios(limit.max_limit_request_ratio or {}),
            defaults=Resources(amounts(limit.default_request), amounts(limit.default)),
        )
        for limit in item.spec.limits or ()
        if limit.type in ("Container", "Pod")
    )


def _ratios(written: api.Quantities) -> Amounts:
    ratios = {key: Quantity.parse(str(text)).milli_value / 1000 for key, text in written.items()}
    return Amounts.of(ratios.get)


def quota(item: ResourceQuota) -> Quota:
    def sides(quantities: api.Quantities | None) -> Resources:
        # `cpu` is another name for `requests.cpu`, and a quota may have both.
        named = (amounts(quantities), amounts(quantities, "requests."))
        requests = Amounts.of(
            lambda resource: min(
                (amount for each in named if (amount := each[resource]) is not None), default=None
            )
        )
        return Resources(requests, amounts(quantities, "limits."))

    def pods(quantities: api.Quantities | None) -> int | None:
        counts = other_amounts(quantities)
        return min(
            (int(counts[key]) for key in ("pods", "count/pods") if key in counts), default=None
        )

    scopes = [Requirement(scope, "Exists") for scope in item.spec.scopes or ()]
    for each in (item.spec.scope_selector or {}).get("matchExpressions") or ():
        values = tuple(each.get("values") or ())
        scopes.append(Requirement(each["scopeName"], each["operator"], values))
    hard, used = item.spec.hard, item.status.used
    return Quota(
        item.metadata.name, sides(hard), sides(used), tuple(scopes), pods(hard), pods(used)
    )
