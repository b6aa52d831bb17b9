"""Makes users' text safe to print, and formats names and counts for messages."""

import re

_PLAIN_NAME = re.compile(r"[^ /'\"\\]+")


def printable(text: str) -> str:
    """Returns the text on one line, with control and invisible characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def name(text: str) -> str:
    """Quotes a name unless it is plain, so that different names or paths never print alike."""
    return text if text.isprintable() and _PLAIN_NAME.fullmatch(text) else repr(text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
