"""Users' text made safe to print."""

import re

_PLAIN_NAME = re.compile(r"[^ /'\"\\]+")


def printable(text: str) -> str:
    """One line, with control and invisible characters spelled out as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def name(text: str) -> str:
    """Quoted unless it is plain, so that different names, and paths made of them, differ."""
    return text if text.isprintable() and _PLAIN_NAME.fullmatch(text) else repr(text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
