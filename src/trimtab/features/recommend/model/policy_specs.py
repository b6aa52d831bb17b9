"""Defines the spec of a Policy, and the sizing fields that the ClusterPolicy shares with it.

Most of their fields come from the options that are declared with `policy`. Such a field has its
option's name in Python, and None leaves the option to its default.
"""

import re
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar, cast

from msgspec import defstruct, field

from trimtab.base.options import Option, Options
from trimtab.base.values import INT_OR_STRING, cel
from trimtab.cluster.options import SELECTOR
from trimtab.k8s.crds.automation import AutomationSpec
from trimtab.k8s.crds.policies import Mode, SelectorField, Spec
from trimtab.sizing.options import SizingOptions

S = TypeVar("S", bound=Spec)

# This gives the field that stands for each flag, for messages. `with_options` adds most of them.
FIELD_BY_FLAG = {"--mode": "mode", "--refresh": "interval"}
_TYPES = {"string": str, "integer": int, "boolean": bool}


def _camel_case(name: str) -> str:
    return re.sub("[-_](.)", lambda match: match[1].upper(), name)


def _annotation(option: Option[Any]) -> Any:
    """Returns the type of an option's field. It is loose, since the option's parser checks more."""
    text = re.sub("--([-a-z]+)", lambda flag: f"`{_camel_case(flag[1])}`", option.description)
    schema, extra = option.type.schema, {"description": text, **option.details.get("schema", {})}
    if option.type is SELECTOR:
        return Annotated[SelectorField, extra]
    untyped = str | int if schema == INT_OR_STRING else str | int | float
    type: Any = _TYPES.get(schema.get("type", ""), untyped)
    if option.repeatable:
        type, schema = tuple[type, ...], {"maxItems": 1000, "items": schema}
    return Annotated[type | None, schema, extra]


def with_options(
    options: type[Options], without: Collection[str] = (), **parents: str
) -> Callable[[type[S]], type[S]]:
    """Returns a decorator that adds options to a spec. `parents` describes objects like `min`."""

    def decorate(spec: type[S]) -> type[S]:
        fields: dict[str, list[Any]] = {parent: [] for parent in ("", *parents)}
        for name, option in options.declared.items():
            if name not in without and (policy := option.details.get("policy")):
                path = FIELD_BY_FLAG[option.flag] = _camel_case(name) if policy is True else policy
                parent, _, key = path.rpartition(".")
                fields[parent].append((name, _annotation(option), field(default=None, name=key)))
        for parent, description in parents.items():
            nested: Any = defstruct(parent, fields[parent], bases=(Spec,))
            fields[""].append(
                (parent, Annotated[nested | None, {"description": description}], None)
            )
        return cast(type[S], defstruct(spec.__name__, fields[""], bases=(spec,)))

    return decorate


@with_options(
    SizingOptions,
    min="The smallest request of a container.",
    max="The largest request of a container.",
)
class SizingSpec(Spec, frozen=True):
    """Holds the fields that a Policy shares with the ClusterPolicy's `defaults`."""


_Workload = Annotated[str, {"maxLength": 400, "pattern": r"^[^/\s]+/[^/\s]+$"}]
_HOURLY_RULE = cel(
    "!(has(self.hourlyCpu) && self.hourlyCpu && has(self.windows))",
    "hourlyCpu must be free to raise at any hour, so it takes no windows",
)


class PolicySpec(SizingSpec, frozen=True):
    selector: SelectorField = None
    """Only workloads with these labels. Without this and `workloads`, all in the namespace."""
    workloads: Annotated[tuple[_Workload, ...], {"minItems": 1, "maxItems": 1000}] = ()
    """Only these workloads, each as KIND/NAME, such as deployment/api."""
    mode: Annotated[Mode, {"default": "Recommend"}] = "Recommend"
    """Recommend publishes Recommendations and changes nothing. Ignore publishes none. AtCreation
    also sizes new pods, and InPlace running pods as well."""
    automation: Annotated[AutomationSpec, _HOURLY_RULE] = AutomationSpec()
    """How the modes AtCreation and InPlace behave."""
