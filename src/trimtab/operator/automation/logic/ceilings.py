"""Bounds how far automation may raise a container, relative to its template.

A leak or a busy loop uses whatever it is given, so usage alone would lead up to a whole node.
"""

from msgspec.structs import replace

from trimtab.base.resources import MI, RESOURCES, SIDES, Amounts, Resource, Resources
from trimtab.k8s.crds.automation import ContainerAutomation
from trimtab.operator.automation.logic.inputs import Inputs

_DEFAULT_GROWTH = 4
# A multiple of a token request, such as 10m or 16Mi, would not even hold one raise.
_SMALLEST_BASE = Amounts(0.25, 256 * MI)


def with_ceiling(inputs: Inputs, state: ContainerAutomation) -> ContainerAutomation:
    """Returns a container's state with its ceiling, and the first request if that is the base."""
    stated = Amounts.of(lambda r: state.template.limits[r] or state.template.requests[r] or None)
    first = state.first_request.otherwise(state.new_pod.requests)
    first = Amounts.of(lambda r: None if stated[r] else first[r] or None)
    growth = inputs.automation.max_growth

    def ceiling(r: Resource) -> float | None:
        if not (base := stated[r] or first[r]):
            return None
        grown = (growth or _DEFAULT_GROWTH) * max(base, _SMALLEST_BASE[r] or 0)
        allowed = None if growth else inputs.own_max[r]
        return max(round(grown, 3), inputs.settings.minimum[r] or 0, allowed or 0)

    return replace(state, first_request=first, ceiling=Amounts.of(ceiling))


def under_ceiling(size: Resources, state: ContainerAutomation) -> Resources:
    """Returns `size` cut to the ceiling, or to the container's present target if that is higher."""
    for r in RESOURCES:
        if ceiling := state.ceiling[r]:
            request, limit = (
                (amount := size[side][r]) and min(amount, max(ceiling, state.new_pod[side][r] or 0))
                for side in SIDES
            )
            size = size.replace(r, request, limit)
    return size


def resources_at_ceiling(
    inputs: Inputs, wanted: Resources, state: ContainerAutomation
) -> tuple[Resource, ...]:
    """Returns the resources of which the ceiling gives a container less than it should have."""
    given = under_ceiling(wanted, state)
    bound = [
        r for r in inputs.resizable(state.name) if any(given[s][r] != wanted[s][r] for s in SIDES)
    ]
    if inputs.raises_limit_alone(state.name) and given.limits.memory != wanted.limits.memory:
        bound.append("memory")
    return tuple(bound)
