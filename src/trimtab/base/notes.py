"""The reasons that travel with a figure."""

from collections.abc import Sequence

from msgspec import Struct


class Note(Struct, frozen=True):
    """Why a figure is what it is. Programs may rely on `code`; `message` is for people."""

    code: str
    message: str


def some_of(names: Sequence[str], most: int = 5) -> str:
    """For a message: the first few names, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
