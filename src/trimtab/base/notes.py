"""Defines the notes that explain a figure or a result to the user."""

from collections.abc import Sequence

from msgspec import Struct


class Note(Struct, frozen=True):
    """Explains a figure or a result. Programs may rely on `code`; `message` is for people."""

    code: str
    message: str


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Lists the first few names for a message, and says how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
