"""Keeps a chart's values.schema.json from making Helm read other files or URLs."""

import json
import re
from typing import Any

from trimtab.base.text import decode_text

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_BUILT_IN = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/20(19-09|20-12)/)?schema#?")
# Once a reference allows everything, these keywords would refuse values that are right.
_INVERTING = ("not", "if", "unevaluatedProperties", "unevaluatedItems")


def self_contained(schema: bytes) -> bytes:
    """Returns the schema, changed so that each reference to another document allows any value."""
    changed = False

    def without_reference(node: dict[str, Any]) -> dict[str, Any]:
        nonlocal changed
        if isinstance(dialect := node.get("$schema"), str) and not _BUILT_IN.fullmatch(dialect):
            changed = True
            del node["$schema"]
        if any(isinstance(to := node.get(key), str) and to[:1] != "#" for key in _REFERENCES):
            changed = True
            return {key: node[key] for key in ("definitions", "$defs") if key in node}
        return node

    try:
        contained = json.loads(decode_text(schema), object_hook=without_reference)
        if not changed:
            return schema
        return json.dumps(json.loads(json.dumps(contained), object_hook=_loosened)).encode()
    except (ValueError, RecursionError):
        return b"{}"


def _loosened(node: dict[str, Any]) -> dict[str, Any]:
    if isinstance(node.get("oneOf"), list):
        node["anyOf"] = node.pop("oneOf")
    return {key: value for key, value in node.items() if key not in _INVERTING}
