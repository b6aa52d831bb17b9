"""The compiled decoder of remote-read frames: protobuf around Prometheus's XOR chunks.

Compiled code checks no bounds by itself. Here every length is checked against the end of its
message before use, and bits are read from a padded copy. Damage raises ValueError.
"""

import numpy as np

from trimtab.base.compiling import Bytes, compiled, inlined, threaded
from trimtab.base.series import Ints

MAX_FRAME_SAMPLES = 2**23  # a frame of the usual 1 MiB holds at most half as many

_XOR_ENCODING = 1
_PADDING = 64  # bytes; more than the first two samples, or any later one, can take
_NUMBER, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_SERIES = _LABEL = _NAME = 1 << 3 | _BYTES
_CHUNK = _VALUE = 2 << 3 | _BYTES
_MIN_TIME, _MAX_TIME, _ENCODING, _DATA = 1 << 3, 2 << 3, 3 << 3, 4 << 3 | _BYTES
_EXPONENT = 0x7FF << 52
_RUN = 8  # repeats that are decoded at once
_LATEST = 2**46  # milliseconds; far off, and no chunk of such gaps can overflow


class UnknownEncodingError(ValueError):
    pass


@inlined
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        byte = int(np.int64(data[at]))
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number is cut short")


@inlined
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The tag; a number's value or where the bytes start; and where the field ends."""
    tag, at = _varint(data, at, end)
    kind = tag & 7
    if kind == _NUMBER:
        value, at = _varint(data, at, end)
        return tag, value, at
    if kind == _BYTES:
        size, at = _varint(data, at, end)
    elif kind == _FIXED64 or kind == _FIXED32:  # noqa: SIM109 (a tuple compiles to slower code)
        size = 8 if kind == _FIXED64 else 4
    else:
        raise ValueError("a field has an unknown type")
    if size < 0 or size > end - at:
        raise ValueError("a field is longer than its message")
    return tag, at, at + size


@compiled
def next_series(frame: Bytes, at: int, text: Bytes) -> tuple[int, int, int]:
    """The next series' start and end, or -1, and the length of its labels, written to `text`.

    Each name and value is followed by a zero byte. A series with a chunk that cannot be decoded
    is refused here already, while the caller can still ask for it in another way.
    """
    while at < len(frame):
        tag, start, at = _field(frame, at, len(frame))
        if tag != _SERIES:
            continue
        length, inner = 0, start
        while inner < at:
            tag, part, inner = _field(frame, inner, at)
            if tag == _LABEL:
                length = _copy_text(frame, part, inner, _NAME, text, length)
                length = _copy_text(frame, part, inner, _VALUE, text, length)
            elif tag == _CHUNK:
                _chunk(frame, part, inner)
        return start, at, length
    return -1, -1, 0


@inlined
def _copy_text(data: Bytes, at: int, end: int, wanted: int, text: Bytes, length: int) -> int:
    first = stop = 0
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == wanted:
            first, stop = start, at
    if length + stop - first >= len(text):
        raise ValueError("a series' labels are too long")
    for index in range(first, stop):
        text[length] = max(data[index], 1)
        length += 1
    text[length] = 0
    return length + 1


@inlined
def _chunk(data: Bytes, at: int, end: int) -> tuple[int, int, int, int, int]:
    """Where a chunk's bits start and end, how many samples it has, and their stated time range."""
    first = stop = encoding = earliest = latest = 0
    while at < end:
        tag, value, at = _field(data, at, end)
        if tag == _DATA:
            first, stop = value, at
        elif tag == _ENCODING:
            encoding = value
        elif tag == _MIN_TIME:
            earliest = value
        elif tag == _MAX_TIME:
            latest = value
    if encoding != _XOR_ENCODING:
        raise UnknownEncodingError("a chunk has an unknown encoding")
    if stop - first < 2:
        raise ValueError("a chunk has no header")
    count = int(np.int64(data[first])) << 8 | int(np.int64(data[first + 1]))
    if count > 4 * (stop - first):
        raise ValueError("a chunk claims more samples than it can hold")
    return first + 2, stop, count, earliest, latest


@threaded
def series_samples(data: Bytes, edges: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Decodes the series that lie between `edges`, without staleness markers and infinities.

    Gives the times and the values' bit patterns of all series, end to end; where each series
    begins in those; and for each, how many of its chunks do not follow the one before in time.
    """
    total = longest = 0
    for series in range(len(edges) - 1):
        at, end, before = edges[series], edges[series + 1], total
        while at < end:
            tag, chunk, at = _field(data, at, end)
            if tag == _CHUNK:
                first, stop, count, _, _ = _chunk(data, chunk, at)
                total += count
                longest = max(longest, stop - first)
        if total - before > MAX_FRAME_SAMPLES:
            raise ValueError("a frame holds too many samples")
    times, words = np.empty(total, np.int64), np.empty(total, np.int64)
    starts, overlaps = np.zeros(len(edges), np.int64), np.zeros(len(edges) - 1, np.int64)
    padded, filled = np.empty(longest + _PADDING, np.uint8), 0
    for series in range(len(edges) - 1):
        at, end = edges[series], edges[series + 1]
        while at < end:
            tag, chunk, at = _field(data, at, end)
            if tag != _CHUNK:
                continue
            first, stop, count, earliest, latest = _chunk(data, chunk, at)
            for index in range(stop - first):
                padded[np.uint64(index)] = data[np.uint64(first + index)]
            before = filled
            filled = _decode_xor(padded, stop - first, count, times, words, filled)
            if filled > before and (times[before] < earliest or times[filled - 1] > latest):
                raise ValueError("a chunk's samples lie outside its time range")
            overlaps[series] += (
                starts[series] < before < filled and times[before] <= times[before - 1]
            )
        starts[series + 1] = filled
    return times, words, starts, overlaps


@inlined
def _bits(data: Bytes, bit: int, width: int) -> int:
    """1 to 57 bits, through one big-endian load."""
    at = np.uint64(bit >> 3)
    word = np.uint64(0)
    for offset in range(8):
        word = word << np.uint64(8) | np.uint64(data[at + np.uint64(offset)])
    return int(np.int64(word << np.uint64(bit & 7) >> np.uint64(64 - width)))


@inlined
def _wide_bits(data: Bytes, bit: int, width: int) -> int:
    if width <= 56:
        return _bits(data, bit, width)
    return _bits(data, bit, width - 32) << 32 | _bits(data, bit + width - 32, 32)


@inlined
def _is_zeros(data: Bytes, bit: int, size: int) -> bool:
    return bit + 2 * _RUN <= size * 8 and _bits(data, bit, 2 * _RUN) == 0


@inlined
def _gap_change(data: Bytes, bit: int) -> tuple[int, int]:
    head = _bits(data, bit, 24)
    if head < 0b1 << 23:
        return 0, bit + 1
    if head >= 0b1111 << 20:
        return _wide_bits(data, bit + 4, 64), bit + 68
    # The prefixes 10, 110 and 1110 are followed by 14, 17 and 20 bits.
    longer = int(head >= 0b11 << 22) + int(head >= 0b111 << 21)
    width = 14 + 3 * longer
    change = head >> (8 - 4 * longer) & ((1 << width) - 1)
    return change - (int(change > 1 << (width - 1)) << width), bit + 16 + 4 * longer


@inlined
def _decode_xor(data: Bytes, size: int, count: int, times: Ints, words: Ints, filled: int) -> int:
    if count == 0:
        return filled
    zigzag, at = _varint(data, 0, size)
    time, word = zigzag >> 1 ^ -(zigzag & 1), _wide_bits(data, at * 8, 64)
    bit, gap, width, trailing = at * 8 + 64, 1, 64, 0
    head = -1
    if count > 1:
        gap, at = _varint(data, at + 8, size)
        bit = at * 8
    index = 0
    while index < count:
        if index > 1:
            change, bit = _gap_change(data, bit)
            gap += change
        if index > 0:
            time += gap
            head = _bits(data, bit, 13)
            if head >= 0b11 << 11:
                width = (head - 1 & 63) + 1
                trailing = 64 - (head >> 6 & 31) - width
                bit += 11
            if head >= 0b1 << 12:
                word ^= _wide_bits(data, bit + 2, width) << (trailing & 63)
                bit += 1 + width
            bit += 1
        if bit > size * 8 or trailing < 0 or not 0 < gap < _LATEST or not 0 <= time < _LATEST:
            raise ValueError("a chunk's bits are cut short or make no sense")
        if word & _EXPONENT != _EXPONENT:
            times[np.uint64(filled)], words[np.uint64(filled)] = time, word
            filled += 1
            # A constant on an even clock, such as a start time, takes two zero bits a sample.
            while head == 0 and index + _RUN < count and _is_zeros(data, bit, size):
                for _ in range(_RUN):
                    time += gap
                    times[np.uint64(filled)], words[np.uint64(filled)] = time, word
                    filled += 1
                index, bit = index + _RUN, bit + 2 * _RUN
        index += 1
    return filled
