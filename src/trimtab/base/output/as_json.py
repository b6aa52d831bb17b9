"""Writes JSON in ASCII, so that it is safe to print to a terminal."""

import json
import re

import msgspec

_NOT_ASCII = re.compile(r"[^\x00-\x7e]+")


def dumps(data: object, *, one_line: bool = False) -> str:
    encoded = msgspec.json.encode(data)
    text = (encoded if one_line else msgspec.json.format(encoded, indent=2)).decode()
    if text.isascii() and "\x7f" not in text:  # the usual case, which needs no slow search
        return text + "\n"
    # JSON lets some control characters through as they are, and terminals obey them.
    return _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text) + "\n"
