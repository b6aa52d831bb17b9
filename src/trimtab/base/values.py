"""Defines the types of value that options take, such as durations, shares and paths."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from trimtab.base.errors import InputError
from trimtab.base.shares import parse_share
from trimtab.base.times import SECOND, parse_duration

if TYPE_CHECKING:
    from pathlib import Path

T = TypeVar("T")

Duration = str | timedelta
FilePath = str | os.PathLike[str]
Schema = Mapping[str, Any]  # part of a CRD's OpenAPI schema

NUMBER_OR_STRING = {"x-kubernetes-preserve-unknown-fields": True, "maxLength": 32}
INT_OR_STRING = {"x-kubernetes-int-or-string": True, "maxLength": 32}


class ValueType(NamedTuple, Generic[T]):
    """An option value's parser, and its type in --help, the Python API and a CRD's schema."""

    metavar: str  # stands for the value in --help
    parse: Callable[[str], T]  # raises InputError
    keyword: str = "str"  # the type that the Python keyword has
    schema: Schema = MappingProxyType({})  # needed only if a policy has a field of this type
    choices: tuple[str, ...] = ()
    # For a value that has more than a path: splits it into the text before the path, and the path.
    split_path: Callable[[str], tuple[str, str]] | None = None

    def where(self, holds: Callable[[T], bool], otherwise: str) -> "ValueType[T]":
        """Returns a type that also refuses values that fail `holds`, with the given message."""

        def parse(text: str) -> T:
            if not holds(value := self.parse(text)):
                raise InputError(otherwise)
            return value

        return self._replace(parse=parse)


def cel(rule: str, message: str) -> Schema:
    """Returns the schema for a CEL rule, which the API server checks."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


def string(longest: int) -> Schema:
    return {"type": "string", "minLength": 1, "maxLength": longest}


def integer(least: int, most: int = 10**6) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}


def as_text(value: object) -> str:
    """Writes a value from Python or from a policy as it would be typed after its flag."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.3f}s"
    if isinstance(value, datetime):
        return value.isoformat()
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def as_path(text: str) -> "Path":
    from pathlib import Path  # it would add 5% to the time of --help

    if not text or "\0" in text:
        raise InputError("give a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)


def as_number(text: str, least: float, most: float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise InputError(f"{text[:80]!r} is not a number from {least:g} to {most:g}")
    return number


def _as_amount(resource: Any, text: str) -> float:
    from trimtab.base.resources import MI, parse_amount

    amount = parse_amount(resource, text.strip())
    if amount < 0 or (resource == "memory" and 0 < amount < MI / 2):
        example = "250m" if resource == "cpu" else "512Mi, with its unit"
        raise InputError(f"{text!r} is too small; write it like {example}")
    return amount


def text(metavar: str) -> ValueType[str]:
    return ValueType(metavar, str)


def choice(*choices: str, what: str = "one of") -> ValueType[Any]:
    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in choices:
            raise InputError(f"{text[:80]!r} is not {what} {', '.join(choices)}")
        return word

    keyword = "Literal[{}]".format(", ".join(f'"{each}"' for each in choices))
    return ValueType("", parse, keyword, {"type": "string", "enum": choices}, choices)


def whole_number(least: int, most: int) -> ValueType[int]:
    def parse(text: str) -> int:
        if not (number := as_number(text, least, most)).is_integer():
            raise InputError(f"{text[:80]!r} is not a whole number; write it like 5")
        return int(number)

    return ValueType("N", parse, "str | int", integer(least, most))


def matching(pattern: str, what: str, convert: Callable[[str], T]) -> Callable[[str], T]:
    """Returns a parser that checks text against a regular expression, and then converts it.

    Other text raises the InputError "<text> is not <what>".
    """

    def parse(text: str) -> T:
        if not re.fullmatch(pattern, text.strip()):
            raise InputError(f"{text[:80]!r} is not {what}")
        return convert(text.strip())

    return parse


def pair(metavar: str, example: str, separators: str = "=") -> ValueType[tuple[str, str]]:
    def parse(text: str) -> tuple[str, str]:
        match = re.fullmatch(rf"\s*([^\s{separators}]+)\s*[{separators}](.*)", text, re.DOTALL)
        if not match:  # the text is not shown, since it may be a secret
            raise InputError(f"write it like {example}")
        return match[1], match[2].strip()

    return ValueType(metavar, parse)


_DURATION_RULE = cel("self.matches('^(0|([0-9.]+[a-z]+)+)$')", "write it like 14d or 1h30m")
DURATION = ValueType(
    "DURATION",
    lambda text: parse_duration(text.strip()),
    "str | timedelta",
    {"type": "string", "maxLength": 32, **_DURATION_RULE},
)
POSITIVE_DURATION = DURATION.where(lambda time: time >= SECOND, "it must be at least 1s")
SHARE = ValueType(
    "SHARE", parse_share, "str | float", {**NUMBER_OR_STRING, "pattern": "^[0-9.]+ ?%?$"}
)
CPU = ValueType("QUANTITY", lambda text: _as_amount("cpu", text), schema=NUMBER_OR_STRING)
MEMORY = ValueType("QUANTITY", lambda text: _as_amount("memory", text), schema=INT_OR_STRING)
FILE = ValueType("FILE", as_path, "str | PathLike[str]")
DIR = FILE._replace(metavar="DIR")
NAMESPACE = ValueType("NAMESPACE", str, schema=string(63))  # `Options.namespaces` checks the names


def check_namespace_names(names: Iterable[str], origin: str = "-n") -> None:
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise InputError(
                f"{origin} {name[:80]!r} is not a namespace's name; use up to 63 lower-case "
                "letters, digits and hyphens"
            )


class UsageFile(NamedTuple):
    """One value of --from."""

    path: "Path"
    holds: str = ""  # the resource that the user named, perhaps with a unit: `memory (MiB)`


def _split_resource(value: str) -> tuple[str, str]:
    """Splits `cpu=FILE` after the `=`, unless the whole is the name of a file."""
    match = re.match(r"(?i)(?:cpu|mem)[\w ()\[\]%-]*=", value)
    at = match.end() if match and not os.path.exists(value) else 0  # noqa: PTH110 (never raises)
    return value[:at], value[at:]


def _usage_file(value: str) -> UsageFile:
    start, path = _split_resource(value)
    return UsageFile(as_path(path), start.removesuffix("="))


USAGE_FILE = ValueType("FILE", _usage_file, FILE.keyword, split_path=_split_resource)
