"""Parses a range vector's JSON samples, such as `[[1700000000.5,"0.25"],...]`, in compiled code."""

from typing import Annotated

import numpy as np

from trimtab.base.compiling import Bytes, compiled, inlined
from trimtab.base.series import Floats, Ints, Readings

_OPEN, _CLOSE, _COMMA, _QUOTE, _POINT, _ZERO = b'[],".0'
_N, _A = b"Na"
_MOST_DIGITS = 18  # what an int64 always holds
_POWERS = 10 ** np.arange(_MOST_DIGITS + 1)
_SHORTEST_PAIR = len('[0,"0"],')


@inlined
def _decimal(text: Bytes, at: int) -> tuple[int, int, int]:
    """Reads a decimal. Returns its digits as an integer, its decimal places, and its end or -1."""
    start, point, digits = at, -1, 0
    while at < len(text):
        byte = int(np.int64(text[np.uint64(at)]))
        if _ZERO <= byte <= _ZERO + 9:
            digits = digits * 10 + (byte - _ZERO)
        elif byte == _POINT and point < 0:
            point = at
        else:
            break
        at += 1
    if not 0 < at - start - (point >= 0) <= _MOST_DIGITS:
        return 0, 0, -1
    return digits, at - point - 1 if point >= 0 else 0, at


@inlined
def _follows(text: Bytes, at: int, first: int, second: int) -> bool:
    return bool(0 <= at < len(text) - 1 and text[at] == first and text[at + 1] == second)


def plain_pairs(text: Bytes) -> Readings | None:
    """Returns the samples that are not NaN, or None unless all are plain decimals."""
    most = len(text) // _SHORTEST_PAIR + 1
    times, values = np.empty(most, np.int64), np.empty(most)
    count = _parse_pairs(text, times, values)
    return None if count < 0 else Readings(times[:count], values[:count])


@compiled
def _parse_pairs(text: Annotated[Bytes, "read-only"], times: Ints, values: Floats) -> int:
    """Writes times in milliseconds and values, and returns their count, or -1 if it cannot."""
    count, at, separator = 0, 0, _OPEN
    while _follows(text, at, separator, _OPEN):
        seconds, places, at = _decimal(text, at + 2)
        if not _follows(text, at, _COMMA, _QUOTE) or places > 3:
            return -1
        times[count] = seconds * _POWERS[3 - places]
        start = at + 2
        digits, places, at = _decimal(text, start)
        if at >= 0:
            values[count] = digits / _POWERS[places]
            count += 1
        elif _follows(text, start, _N, _A) and _follows(text, start + 1, _A, _N):
            at = start + 3  # VictoriaMetrics shows staleness markers, which end most series
        if not _follows(text, at, _QUOTE, _CLOSE):
            return -1
        at, separator = at + 2, _COMMA
    return count if at == len(text) - 1 else -1
