"""Turns a result into a flat Arrow table.

The columns come from the result's types and never from its values, so that an empty table, or one
from an older report, has the same schema as any other.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
from msgspec import inspect

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.notebook.model import UsageSeries, UsageStep
from trimtab.notebook.results import Result, check_result

Table: TypeAlias = pa.Table

_SUMMARY = "summary"
_MAIN_LISTS = ("workloads", "containers", "autoscalers")  # the default is a result's first
# A row of a list inside another row starts with these fields of the outer row, if it has them.
_NAMING_FIELDS = ("cluster", "namespace", "kind", "workload", "container", "name")


class _Cell(NamedTuple):
    """An Arrow type, and the function that makes a known value fit it."""

    type: pa.DataType
    convert: Callable[[Any], Any] = lambda value: value


def _text(value: str) -> str:
    return value.encode(errors="backslashreplace").decode()  # a path need not be Unicode


_CELLS: dict[type[inspect.Type], _Cell] = {
    inspect.BoolType: _Cell(pa.bool_()),
    inspect.IntType: _Cell(pa.int64()),
    inspect.FloatType: _Cell(pa.float64(), float),
    inspect.StrType: _Cell(pa.string(), _text),
    inspect.LiteralType: _Cell(pa.string(), str),
    inspect.DateTimeType: _Cell(pa.timestamp("ms", "UTC")),
}
_JOINED = _Cell(pa.string(), lambda texts: _text(",".join(texts)))
_NOTE_CODES = _Cell(pa.string(), lambda notes: _text(",".join(note.code for note in notes)))


def to_arrow(result: Result, part: str | None) -> Table:
    check_result(result)
    if isinstance(result, UsageSeries):
        if part is not None:
            raise InputError("a usage series is one table; leave out the part")
        return pa.table(dict(_columns(_type_of(UsageStep), result.steps())))
    root = _type_of(type(result))
    if part == _SUMMARY:
        return pa.table(dict(_columns(root, [result])))
    lists = dict(_lists(root))
    if part is None:
        part = next(name for name in _MAIN_LISTS if name in lists)
    if part not in lists:
        parts = ", ".join([_SUMMARY, *lists])
        raise InputError(f"a {type(result).__name__} has no part {part!r}; use one of {parts}")
    outer, _, name = part.rpartition(".")
    parents = getattr(result, outer) if outer else [result]
    columns = dict(_columns(lists[part], [row for each in parents for row in getattr(each, name)]))
    if outer:
        owners = [each for each in parents for _ in getattr(each, name)]
        for field in reversed(lists[outer].fields):
            if field.name in _NAMING_FIELDS and not isinstance(field.type, inspect.StructType):
                values = [getattr(each, field.name) for each in owners]
                columns = dict(_columns(field.type, values, f"parent_{field.name}")) | columns
    return pa.table(columns)


@functools.cache
def _type_of(struct: type) -> inspect.StructType:
    info = inspect.type_info(struct)
    assert isinstance(info, inspect.StructType)
    return info


def _lists(struct: inspect.StructType, outer: str = "") -> Iterator[tuple[str, inspect.StructType]]:
    """Yields the name and row type of each list of rows in a result, and of those in its rows."""
    for field in struct.fields:
        if isinstance(field.type, inspect.VarTupleType):
            row = field.type.item_type
            if isinstance(row, inspect.StructType):
                yield outer + field.name, row
                if not outer:
                    yield from _lists(row, f"{field.name}.")


def _columns(
    info: inspect.Type, values: Sequence[Any], name: str = ""
) -> Iterator[tuple[str, pa.Array]]:
    """Yields the named columns that hold values of one type. A None is null in all of them."""
    info = _without_none(info)
    if cell := _cell(info):
        yield name, pa.array([None if v is None else cell.convert(v) for v in values], cell.type)
    for key, inner, get in _members(info):
        found = [None if value is None else get(value) for value in values]
        yield from _columns(inner, found, f"{name}_{key}" if name else key)


def _without_none(info: inspect.Type) -> inspect.Type:
    if not isinstance(info, inspect.UnionType):
        return info
    types = [each for each in info.types if not isinstance(each, inspect.NoneType)]
    return inspect.FloatType() if inspect.FloatType() in types else types[0]


def _cell(info: inspect.Type) -> _Cell | None:
    """Returns how a type fits into one column, or None if it does not."""
    if not isinstance(info, inspect.VarTupleType):
        return _CELLS.get(type(info))
    if isinstance(info.item_type, inspect.StrType | inspect.LiteralType):
        return _JOINED
    return _NOTE_CODES if getattr(info.item_type, "cls", None) is Note else None


def _members(info: inspect.Type) -> Iterator[tuple[str, inspect.Type, Callable[[Any], Any]]]:
    """Yields the name, type and getter of each member of a type whose members are fixed."""
    if isinstance(info, inspect.StructType):
        for field in info.fields:
            yield field.name, field.type, attrgetter(field.name)
    elif isinstance(info, inspect.TupleType):
        for index, item in enumerate(info.item_types):
            yield str(index), item, itemgetter(index)
    elif isinstance(info, inspect.DictType) and isinstance(info.key_type, inspect.LiteralType):
        for key in info.key_type.values:
            yield str(key), info.value_type, methodcaller("get", key)
