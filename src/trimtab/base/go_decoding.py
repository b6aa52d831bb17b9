"""Prepares a parsed YAML document for msgspec, so that it is read as a Go program reads it."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import inspect

# Kubernetes' YAML library follows YAML 1.1, in which all of these are booleans.
BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True)
BOOLEANS |= dict.fromkeys(("false", "no", "n", "off"), False)

_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,16}|0b[01]{1,64}|0o[0-7]{1,22}|[0-9]{1,20})")
_ZERO_VALUES: dict[type, Any] = {inspect.StrType: "", inspect.FloatType: 0, inspect.StructType: {}}
_type_info = functools.cache(inspect.type_info)


def as_go_reads(document: Any, schema: type, unknown: list[str], *, any_case: bool = False) -> Any:
    """Returns the document with its nulls, booleans and numbers as Go would decode them.

    A field that the schema lacks is left out, and its path is added to `unknown`, unless its struct
    forbids unknown fields. With `any_case`, field names match in any case, as in `encoding/json`.
    Any value of the wrong type is left for `msgspec.convert` to refuse.
    """
    return _Reader(unknown, str.lower if any_case else str).read(document, _type_info(schema), "")


class _Reader(NamedTuple):
    """Walks a document beside msgspec's description of its schema."""

    unknown: list[str]
    fold: Callable[[str], str]

    def read(self, value: Any, info: inspect.Type, path: str) -> Any:
        match value, info:
            case None, _:  # in a list or a map, a null is the zero value
                return _ZERO_VALUES.get(type(info))
            case _, inspect.UnionType(types=(first, *_)):
                return self.read(value, first, path)
            case dict(), inspect.StructType() as struct:
                return dict(self._read_fields(value, struct, path))
            case dict(), inspect.DictType(value_type=item):
                return {k: self.read(each, item, f"{path}.{k[:80]}") for k, each in value.items()}
            case list(), inspect.CollectionType(item_type=item):
                return [self.read(each, item, f"{path}[{at}]") for at, each in enumerate(value)]
            case str(), inspect.BoolType():
                return BOOLEANS.get(value.lower(), value)
            case str(), inspect.IntType() | inspect.FloatType():
                return _number(value)
        return value

    def _read_fields(
        self, value: dict[str, Any], struct: inspect.StructType, path: str
    ) -> Iterator[tuple[str, Any]]:
        known = {self.fold(each.encode_name): each for each in struct.fields}
        for key, each in value.items():
            if each is None:
                continue
            where = f"{path}.{key[:80]}".removeprefix(".")
            if field := known.get(self.fold(key)):
                yield field.encode_name, self.read(each, field.type, where)
            elif struct.forbid_unknown_fields:
                yield key, each
            else:
                self.unknown.append(where)


def _number(text: str) -> float | str:
    """Parses a YAML 1.1 number, in which `010` is octal, or returns other text as it is."""
    plain = text.replace("_", "").lower()
    try:
        if _INTEGER.fullmatch(plain) and not re.fullmatch(r"[-+]?0[0-9]*[89][0-9]*", plain):
            return int(plain, 8 if re.fullmatch(r"[-+]?0[0-7]+", plain) else 0)
        return float(plain)
    except ValueError:
        return text
