"""Reads options as typed values. An error names the flag, whichever way the option came."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from trimtab.base.errors import InputError
from trimtab.base.option_table import CHOICES, DEFAULTS, Options, flag_of
from trimtab.base.resources import MI, Resource, parse_amount
from trimtab.base.times import HOURS_A_MONTH, parse_duration, parse_time

T = TypeVar("T")

_CURRENCY = r"(?:(?:[A-Z]{0,2}[$€£¥₹₩]|[A-Z]{3}|usd|eur|gbp)\s*)?"
_PRICE = re.compile(
    rf"{_CURRENCY}(?P<number>(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*{_CURRENCY}"
    r"(?i:(?:/|per)\s*(?:(?:core|v?cpu|gib?)[-/ ])?(?:h|hr|hour|(?P<month>mo|month)))?"
)
_HIGHEST_PRICE = 1e9


class Values:
    known: ClassVar[type] = Options
    defaults: ClassVar[Mapping[str, object]] = DEFAULTS
    page: ClassVar[str] = "python"

    def __init__(self, options: Mapping[str, object]) -> None:
        if unknown := sorted(options.keys() - self.known.__annotations__.keys()):
            raise InputError(f"{unknown[0]!r} is not an option; docs/{self.page}.md names them")
        self.given = {name: value for name, value in options.items() if value is not None}
        self._all = {**self.defaults, **self.given}

    def on(self, name: str) -> bool:
        value = self._all.get(name, False)
        if not isinstance(value, bool):
            raise InputError(f"{name} must be True or False")
        return value

    def each(self, name: str, parse: Callable[[str], T]) -> list[T]:
        value = self._all.get(name, ())
        try:
            return [
                parse(as_text(v)) for v in (value if isinstance(value, list | tuple) else [value])
            ]
        except InputError as error:
            raise InputError(f"{flag_of(name)}: {error}".removeprefix("--workloads: ")) from None

    def optional(self, name: str, parse: Callable[[str], T]) -> T | None:
        parsed = self.each(name, parse)
        if len(parsed) > 1:
            raise InputError(f"{flag_of(name)} takes one value; remove the others")
        return parsed[0] if parsed else None

    def one(self, name: str, parse: Callable[[str], T]) -> T:
        """For an option with a default."""
        value = self.optional(name, parse)
        if value is None:
            raise InputError(f"{flag_of(name)} needs a value")
        return value

    def text(self, name: str) -> str | None:
        return self.optional(name, str) or None

    def path(self, name: str) -> Path | None:
        return self.optional(name, as_path)

    def words(self, name: str) -> list[str]:
        """Repeated, or separated by commas."""
        texts = self.each(name, str)
        return list(dict.fromkeys(w for text in texts for w in text.replace(",", " ").split()))

    def namespaces(self, name: str = "namespace") -> list[str]:
        """An empty one, as from an unset variable, must not come to mean all or none."""
        names = self.words(name)
        origin = "-n" if name == "namespace" else flag_of(name)
        check_namespace_names(names or self.each(name, str), origin)
        return names

    def choice(self, name: str) -> Any:
        return self.one(name, lambda text: as_choice(name, text))

    def pairs(self, name: str, example: str, separators: str = "=") -> dict[str, str]:
        def parse(text: str) -> tuple[str, str]:
            match = re.fullmatch(rf"\s*([^\s{separators}]+)\s*[{separators}](.*)", text, re.DOTALL)
            if not match:  # the text is not shown, since it may be a secret
                raise InputError(f"write it like {example}")
            return match[1], match[2].strip()

        return dict(self.each(name, parse))


def as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.3f}s"
    if isinstance(value, datetime):
        return value.isoformat()
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def as_path(text: str) -> Path:
    if not text or "\0" in text:
        raise InputError("give a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)


def as_choice(name: str, text: str) -> str:
    if (choice := text.strip().lower()) not in CHOICES[name]:
        raise InputError(f"{text[:80]!r} is not one of {', '.join(CHOICES[name])}")
    return choice


def as_duration(text: str) -> int:
    return parse_duration(text.strip())


def as_positive_duration(text: str) -> int:
    if (duration := as_duration(text)) < 1000:
        raise InputError("it must be at least 1s")
    return duration


def as_time(text: str) -> int:
    return parse_time(text.strip())


def as_number(text: str, least: float, most: float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise InputError(f"{text[:80]!r} is not a number from {least:g} to {most:g}")
    return number


def as_whole_number(text: str, least: int, most: int) -> int:
    if not (number := as_number(text, least, most)).is_integer():
        raise InputError(f"{text[:80]!r} is not a whole number; write it like 5")
    return int(number)


def as_price(text: str) -> float:
    """By the hour, from 0.03, $0.03/h, 0,03 € or 22/month."""
    if not (match := _PRICE.fullmatch(text.strip())):
        raise InputError(f"{text[:80]!r} is not a price; write it like 0.03, or 22/month")
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", number := match["number"]):
        raise InputError(f"the comma in {number} can be read two ways; use a point, or none")
    price = as_number(number.replace(",", "."), 0, _HIGHEST_PRICE)
    return price / HOURS_A_MONTH if match["month"] else price


def as_amount(resource: Resource, text: str) -> float:
    amount = parse_amount(resource, text.strip())
    if amount < 0 or (resource == "memory" and 0 < amount < MI / 2):
        example = "250m" if resource == "cpu" else "512Mi, with its unit"
        raise InputError(f"{text!r} is too small; write it like {example}")
    return amount


_NAMESPACE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def check_namespace_names(names: Iterable[str], origin: str = "-n") -> None:
    for name in names:
        if not _NAMESPACE_NAME.fullmatch(name):
            raise InputError(
                f"{origin} {name[:80]!r} is not a namespace's name; use up to 63 lower-case "
                "letters, digits and hyphens"
            )
