"""Turns the bytes of a user's file into text: UTF-8, UTF-16 or UTF-32, with or without a BOM.

A byte that is not valid there, such as a cp1252 letter in a comment, is read as U+FFFD.
"""

import io
import json
import re

UNREADABLE = "\ufffd"


def encoding_of(start: bytes) -> str:
    """Names the codec of a file from its first four bytes. The codec drops any BOM."""
    return json.detect_encoding(start)


def decode_text(content: bytes) -> str:
    """Returns the text of a whole file."""
    return content.decode(encoding_of(content), errors="replace")


def open_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    """Wraps a stream so that a large file is decoded as it is read. Line ends stay as they are."""
    return io.TextIOWrapper(stream, encoding_of(stream.peek(4)), errors="replace", newline="")


def decode_for_editing(content: bytes) -> tuple[str, str]:
    """Returns a file's text and the codec with which `encode_edited` gives the same bytes again.

    Any BOM stays in the text, and an invalid byte of UTF-8 becomes a lone surrogate. Damaged UTF-16
    or UTF-32 cannot be kept that way, and raises UnicodeDecodeError.
    """
    codec = encoding_of(content).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):  # These would write this machine's byte order.
        codec += "-le" if content[0] == 0xFF else "-be"
    return content.decode(codec, "surrogateescape" if codec == "utf-8" else "strict"), codec


def encode_edited(text: str, codec: str) -> bytes:
    """Returns the bytes of a text that came from `decode_for_editing`."""
    return text.encode(codec, "surrogateescape")


def readable(text: str) -> str:
    """Puts U+FFFD for each invalid byte that `decode_for_editing` kept. No position changes."""
    return text if text.isascii() else re.sub("[\udc80-\udcff]", UNREADABLE, text)
