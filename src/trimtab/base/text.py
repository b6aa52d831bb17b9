"""Turns the bytes of a user's file into text: UTF-8, UTF-16 or UTF-32, with or without a BOM.

A byte that is not valid there, such as a cp1252 letter in a comment, is read as U+FFFD.
"""

import io
import json


def encoding_of(start: bytes) -> str:
    """Names the codec of a file from its first four bytes. The codec drops any BOM."""
    return json.detect_encoding(start)


def decode_text(content: bytes) -> str:
    """Returns the text of a whole file."""
    return content.decode(encoding_of(content), errors="replace")


def open_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    """Wraps a stream so that a large file is decoded as it is read. Line ends stay as they are."""
    return io.TextIOWrapper(stream, encoding_of(stream.peek(4)), errors="replace", newline="")
