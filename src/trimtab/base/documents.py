"""Reads YAML and JSON files, such as kubeconfigs and settings, with limits on size and nesting."""

import re
from pathlib import Path
from typing import Any

import yaml

from trimtab.base.errors import InputError
from trimtab.base.text import decode_text
from trimtab.base.yaml_limits import Loader, check_limits

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 300_000  # with keys; a kubeconfig has about 30 for each cluster

_NULLS = {"", "~", "null", "Null", "NULL"}
_SLASH_COMMENT = re.compile(r"(?:^|\s)//")
# Advice for mistakes that are hard to see, keyed by a phrase in the parser's error.
_FIXES = {
    "tab character": "indent with spaces",
    "cannot start any token": "remove any tab or ```, and quote a value that starts with @ or %",
    "mapping values are not allowed": (
        "check the indentation, and that a plain space, not a no-break one, follows the colon on "
        "the line above"
    ),
}


def read_file(path: Path, name: str, max_bytes: int) -> bytes:
    """Reads a file of at most `max_bytes`. Errors call the file `name`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}; check the path") from None
    _check_size(content, name, max_bytes)
    return content


def _check_size(content: bytes | str, name: str, max_bytes: int) -> None:
    if len(content) > max_bytes:
        raise InputError(
            f"{name} is over {max_bytes // 2**20} MiB; check that it is the right file"
        )


def read_documents(
    path: Path, what: str, repeated: list[str] | None = None, *, max_bytes: int = MAX_BYTES
) -> list[Any]:
    """Reads the non-empty YAML documents of a file. `what` describes the file in errors."""
    name = f"{what} {path}"
    return parse_documents(read_file(path, name, max_bytes), name, repeated)


def parse_documents(
    content: bytes | str,
    what: str,
    repeated: list[str] | None = None,
    *,
    max_values: int = MAX_VALUES,
) -> list[Any]:
    """Parses YAML or JSON into dicts, lists, strings and None, and skips empty documents.

    Scalars stay text, so that the caller decides what `no`, `1e3` and `010` mean. Errors give a
    line number but never quote the content, which may hold credentials.

    A key that is set twice is an error, unless a `repeated` list is given. The key is then added
    to that list, and its last value counts, as in Go.
    """
    _check_size(content, what, MAX_BYTES)
    text = content if isinstance(content, str) else decode_text(content)
    try:
        check_limits(text, what, MAX_DEPTH, max_values)
        nodes = list(yaml.compose_all(text, Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = next((fix for sign, fix in _FIXES.items() if sign in str(error.problem)), "fix it")
        if _SLASH_COMMENT.search(text):
            fix = f"start a comment with # in place of //, or else {fix}"
        raise InputError(f"{what}, line {line}: not valid YAML ({error.problem}); {fix}") from None
    except yaml.YAMLError:
        raise InputError(f"{what} holds control characters; remove them") from None
    builder = _Builder(what, repeated, max_values)
    return [document for node in nodes if (document := builder.build(node, 0)) is not None]


class _Builder:
    def __init__(self, what: str, repeated: list[str] | None, max_values: int) -> None:
        self._what, self._repeated = what, repeated
        self._values_left, self._characters_left = max_values, MAX_BYTES  # with aliases expanded

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._values_left -= 1
        self._characters_left -= len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values_left < 0 or self._characters_left < 0 or depth > MAX_DEPTH:
            raise InputError(f"{self._what} expands to too many values; remove its nested aliases")
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            where = f"{self._what}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be plain text; quote it")
            value = self.build(child, depth + 1)
            if key.value == "<<":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise InputError(f"{where}: << can only merge mappings; fix it")
                    for name, inherited in base.items():
                        merged.setdefault(name, inherited)
            elif own.setdefault(key.value, value) != value:
                if self._repeated is None:
                    raise InputError(f"{where}: {key.value!r} is set twice; keep one")
                self._repeated.append(key.value[:80])
                own[key.value] = value
        return merged | own
