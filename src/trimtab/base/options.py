"""Defines how an option is declared, and how its value is read.

Each option is declared once, as an attribute of an `Options` class in its package's options.py:

    class WindowOptions(Options, title="Window"):
        history = Option(POSITIVE_DURATION, "How much history to read.", default="14d")

That gives it the flag --history, the variable TRIMTAB_HISTORY, the config key `history` and the
Python keyword `history`. On an instance, `options.history` is the parsed value.

`trimtab --help` imports every options.py, so they must not import anything slow, such as msgspec.
"""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, ClassVar, Generic, Self, TypedDict, TypeVar, Unpack, overload

from trimtab.base.errors import InputError
from trimtab.base.values import Schema, ValueType, as_text, check_namespace_names

T = TypeVar("T")
V = TypeVar("V")

REQUIRED = ""  # as an option's default, it means that the user must give a value


class _Details(TypedDict, total=False):
    flag: str  # if it is not --NAME; "" for a positional argument, which the command declares
    short: str  # such as -n
    policy: bool | str  # True gives policies a field of the same name; text names that field
    schema: Schema  # more rules for that field
    keyword: bool  # False keeps it out of the Python API
    flag_only: bool  # True gives it no variable and no config key
    has_fields: bool  # True lets a config file give NAME=KEY=VALUE,... as nested mappings


class Option(Generic[T]):
    """An option that takes one value. With no default, it is None if it is left out or empty."""

    repeatable = False

    @overload
    def __init__(
        self: "Option[V | None]", type: ValueType[V], help: str, **details: Unpack[_Details]
    ) -> None: ...
    @overload
    def __init__(
        self, type: ValueType[T], help: str, default: str, **details: Unpack[_Details]
    ) -> None: ...
    def __init__(
        self, type: ValueType[Any], help: str, default: str | None = None, **details: Any
    ) -> None:
        self.type, self.help, self.default, self.details = type, help, default, details

    def __set_name__(self, owner: type["Options"], name: str) -> None:
        self.owner, self.name = owner, name
        self.flag: str = self.details.get("flag", f"--{name.replace('_', '-')}")

    @overload
    def __get__(self, options: None, owner: object) -> Self: ...
    @overload
    def __get__(self, options: "Options", owner: object) -> T: ...
    def __get__(self, options: "Options | None", owner: object) -> Any:
        return self if options is None else self.read(options)

    def read(self, options: "Options") -> Any:
        value = options.parse(self.name, self.type.parse)
        return None if value == "" and not self.default else value

    @property
    def description(self) -> str:
        """The help text, followed by the default."""
        if self.default == REQUIRED:
            return f"{self.help} Required."
        return f"{self.help} Default: {self.default}." if self.default else self.help

    def variant(self, help: str, default: str | None = None, **details: Unpack[_Details]) -> Self:
        """Returns a copy for a command in which the option means something slightly different."""
        other = copy(self)
        other.help, other.default = help, default or self.default
        other.details = {**self.details, **details}
        return other


class Switch(Option[bool]):
    """An option that is on or off. One that is on by default also gets the flag --no-NAME."""

    def __init__(self, help: str, *, on: bool = False, **details: Unpack[_Details]) -> None:
        self.type = ValueType("", bool, "bool", {"type": "boolean"})
        self.help, self.default, self.details = help, "on" if on else None, dict(details)

    def read(self, options: "Options") -> bool:
        if not isinstance(value := options.given.get(self.name, bool(self.default)), bool):
            raise InputError(f"{self.name} must be True or False")
        return value


class Repeated(Option[list[V]]):
    """An option that may be given several times."""

    repeatable = True

    def __init__(self, type: ValueType[V], help: str, **details: Unpack[_Details]) -> None:
        self.type, self.help, self.default, self.details = type, help, None, dict(details)

    def read(self, options: "Options") -> Any:
        return options.parse_each(self.name, self.type.parse)


class Words(Repeated[V]):
    """A repeated option whose values may also be separated by commas. It drops duplicates."""

    def read(self, options: "Options") -> Any:
        def parse(text: str) -> list[Any]:
            return [self.type.parse(word) for word in text.replace(",", " ").split()]

        lists = options.parse_each(self.name, parse)
        return list(dict.fromkeys(word for words in lists for word in words))


class Options:
    """Holds what the user gave for the options that a subclass declares or inherits.

    `title` heads the subclass's own options in --help. A value is parsed each time that it is read,
    and an error names the flag, whichever way the value came.
    """

    title: ClassVar[str]
    declared: ClassVar[dict[str, Option[Any]]] = {}  # by name, in the order of --help

    def __init_subclass__(cls, title: str = "") -> None:
        cls.title, cls.declared = title, {}
        for base in cls.__mro__:
            for name, attribute in vars(base).items():
                if isinstance(attribute, Option):
                    cls.declared.setdefault(name, attribute)

    def __init__(self, given: Mapping[str, object]) -> None:
        self.given = {name: value for name, value in given.items() if value is not None}

    @classmethod
    def keywords(cls) -> list[str]:
        """Lists the options that the Python API accepts."""
        return [name for name, each in cls.declared.items() if each.details.get("keyword", True)]

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, object], page: str) -> Self:
        """Builds options from a Python call's keywords. An unknown keyword's error cites `page`."""
        if unknown := sorted(keywords.keys() - cls.keywords()):
            raise InputError(f"{unknown[0]!r} is not an option; docs/{page}.md names them")
        return cls(keywords)

    def check(self) -> None:
        """Reads every option, so that a wrong value is reported before any work starts."""
        for name in self.declared:
            getattr(self, name)

    def parse(self, name: str, parse: Callable[[str], T]) -> T | None:
        """Parses an option's single value with `parse`. Returns None if it is unset."""
        values, option = self.parse_each(name, parse), self.declared[name]
        if len(values) > 1:
            raise InputError(f"{option.flag} takes one value; remove the others")
        if not values and option.default is not None:
            raise InputError(f"{option.flag} needs a value")
        return values[0] if values else None

    def parse_each(self, name: str, parse: Callable[[str], T]) -> list[T]:
        """Parses every value of an option with `parse`. An InputError names the option's flag."""
        option = self.declared[name]
        given = self.given.get(name, option.default or ())
        values = given if isinstance(given, list | tuple) else [given]
        try:
            return [parse(as_text(value)) for value in values]
        except InputError as error:
            raise InputError(f"{option.flag}: {error}".removeprefix(": ")) from None

    def namespaces(self, name: str = "namespace") -> list[str]:
        """Reads an option that lists a cluster's namespaces, and checks their names.

        An empty value, as from an unset shell variable, is refused rather than taken to mean all.
        """
        names: list[str] = getattr(self, name)
        flag = self.declared[name].details.get("short") or self.declared[name].flag
        check_namespace_names(names or self.parse_each(name, str), flag)
        return names
