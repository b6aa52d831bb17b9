"""Defines the base of the commands' results, which keeps them short when Python shows them."""

from collections.abc import Iterator, Sized
from datetime import datetime

from msgspec import Struct


class _Length(int):
    def __repr__(self) -> str:
        return f"<{self:,} {'item' if self == 1 else 'items'}>"


class ShortRepr(Struct, frozen=True):
    """A result whose `repr` counts its rows, since listing thousands would flood a notebook."""

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        for field in self.__struct_fields__:
            value = getattr(self, field)
            value = getattr(value, "name", value)  # a cluster is shown by its name
            if isinstance(value, str | bool):
                yield field, value
            elif isinstance(value, datetime):
                yield field, value.isoformat(timespec="seconds")
            elif isinstance(value, Sized) and not isinstance(value, dict) and len(value):
                yield field, _Length(len(value))

    def __repr__(self) -> str:
        fields = ", ".join(f"{field}={value!r}" for field, value in self.__rich_repr__())
        return f"{type(self).__name__}({fields})"
