"""Generates the chart's CRDs from the structs in k8s/crds and the two policy_specs.py."""

import ast
import inspect
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from trimtab.base.values import Schema, cel
from trimtab.features.recommend.model import policy_specs as sizing_specs
from trimtab.k8s.crds import automation, policies, recommendations
from trimtab.operator import policy_specs

_SCALARS = {str: "string", int: "integer", bool: "boolean"}
_FIELD_DOCSTRINGS = {
    (struct.name, ast.unparse(field.target)): " ".join(ast.literal_eval(after.value).split())
    for module in (automation, policies, recommendations, sizing_specs, policy_specs)
    for struct in ast.parse(inspect.getsource(module)).body
    if isinstance(struct, ast.ClassDef)
    for field, after in pairwise(struct.body)
    if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
}


def _patched(schema: Schema, *patches: Schema) -> dict[str, Any]:
    """Applies JSON merge patches, in which None removes a key."""
    result = dict(schema)
    for key, value in (item for patch in patches for item in patch.items()):
        result[key] = _patched(result.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in result.items() if value is not None}


def _schema(type: Any, *patches: Schema) -> dict[str, Any]:
    """Returns a type's structural schema, which unlike JSON Schema has no references or unions."""
    origin, args = get_origin(type), get_args(type)
    if origin is Annotated:
        return _schema(*args, *patches)
    schema: dict[str, Any] = {"type": _SCALARS.get(origin or type, "object")}
    if origin in (Union, UnionType):
        first, *others = (each for each in args if each is not NoneType)
        schema = {} if others else _schema(first)  # a real union's annotation gives its schema
    elif origin is Literal:
        schema = {"type": "string", "enum": args}
    elif origin is tuple:
        schema = {"type": "array", "items": _schema(args[0])}
    elif type in (msgspec.Raw, dict[str, Any]):
        schema["x-kubernetes-preserve-unknown-fields"] = True
    elif origin is dict and args[0] is str:
        schema["additionalProperties"] = _schema(args[1])
    elif origin is dict:
        schema["properties"] = {key: _schema(args[1]) for key in get_args(args[0])}
    elif type not in _SCALARS:
        fields = msgspec.structs.fields(type)
        schema["required"] = [each.encode_name for each in fields if each.required] or None
        schema["properties"] = {each.encode_name: _field_schema(type, each) for each in fields}
    return _patched(schema, *patches)


def _field_schema(struct: type, field: msgspec.structs.FieldInfo) -> dict[str, Any]:
    schema = _schema(field.type)
    docstrings = (_FIELD_DOCSTRINGS.get((each.__name__, field.name)) for each in struct.__mro__)
    description = next(filter(None, docstrings), None)
    if field.default and isinstance(field.default, str | int) and "default" not in schema:
        description = (
            f"{description} Default: {'true' if field.default is True else field.default}."
        )
    return _patched({"description": description}, schema)


def _column(name: str, path: str, type: str = "string", **more: int) -> Schema:
    return {"name": name, "type": type, "jsonPath": path, **more}


def _condition(type: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{type}")].{field}'


_READY = _column("Ready", _condition("Ready", "status"))
_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_MESSAGE = _column("Message", _condition("Ready", "message"), priority=1)


def _crd(kind: str, plural: str, short: str, schema: Schema, *columns: Schema) -> Schema:
    group, version = policies.GROUP_VERSION.split("/")
    names = {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short]}
    served = {
        **{"name": version, "served": True, "storage": True},
        # A Recommendation's status is written with the rest of it, in one request.
        **({} if kind == "Recommendation" else {"subresources": {"status": {}}}),
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster" if kind == "ClusterPolicy" else "Namespaced",
            "names": {**names, "categories": ["trimtab"]},
            "versions": [served],
        },
    }


def _policy_schema(spec: type, about: str, spec_about: str, status: Schema) -> Schema:
    properties = {
        "spec": _schema(spec, {"description": spec_about, "default": {}}),
        "status": _schema(policies.PolicyStatus, status),
    }
    return {"description": about, "type": "object", "properties": properties}


def _policy() -> Schema:
    conditions = (
        "Ready is False if it cannot be followed. Overridden is True if another Policy governs a "
        "workload that it selects."
    )
    fields = {"conditions": {"description": conditions}, "rebalance": None, "pressure": None}
    schema = _policy_schema(
        sizing_specs.PolicySpec,
        "Says how trimtab sizes workloads of its own namespace. A field that is left out comes "
        "from the ClusterPolicy's defaults.",
        "Which workloads, and how to size them.",
        {"description": "What the operator made of it.", "properties": fields},
    )
    columns = (
        _column("Mode", ".spec.mode"),
        _column("Workloads", ".status.workloads", "integer"),
        _READY,
        _column("Overridden", _condition("Overridden", "status")),
    )
    return _crd("Policy", "policies", "ttpol", schema, *columns, _AGE, _MESSAGE)


def _cluster_policy() -> Schema:
    conditions = (
        "Ready is False if it cannot be followed. Sizing, Rebalance and Pressure are True while "
        "each runs as asked."
    )
    fields = {"conditions": {"description": conditions}, "workloads": None}
    schema = _policy_schema(
        policy_specs.ClusterPolicySpec,
        "The cluster's defaults for sizing, the guard's caps, and what trimtab does about uneven "
        "load and full disks.",
        "Without a ClusterPolicy, every workload gets a Recommendation and nothing is acted on.",
        {"description": "What the operator made of it, and found.", "properties": fields},
    )
    rule = cel(
        "self.metadata.name == 'default'", "there is only one ClusterPolicy; name it default"
    )
    features = (_column(each, _condition(each, "reason")) for each in ("Rebalance", "Pressure"))
    columns = _READY, *features, _AGE, _MESSAGE
    return _crd("ClusterPolicy", "clusterpolicies", "ttcpol", {**schema, **rule}, *columns)


def _recommendation() -> Schema:
    about = (
        "The requests and limits that one workload should have. The operator writes it, and only "
        "when something that matters has changed."
    )
    patch = {"description": about, "required": ["spec"], "properties": {"metadata": None}}
    columns = (
        *(
            _column(name, f".status.{name.lower()}")
            for name in ("State", "CPU", "Memory", "Action")
        ),
        _READY,
        _column("Updated", ".status.updated", "date"),
        _column("Policy", ".status.policy", priority=1),
        _column("Source", ".status.source", priority=1),
        _column("Reason", _condition("Ready", "reason"), priority=1),
    )
    schema = _schema(recommendations.RecommendationObject, patch)
    return _crd("Recommendation", "recommendations", "ttrec", schema, *columns)


def definitions() -> dict[str, Schema]:
    """Returns each CRD by its plural name."""
    crds = _policy(), _cluster_policy(), _recommendation()
    return {crd["spec"]["names"]["plural"]: crd for crd in crds}
