"""Decodes a streamed remote-read reply: checksummed protobuf frames that hold XOR chunks.

Importing this loads Numba. Compiled code checks no bounds by itself, so every length is checked
against the end of its message before use, and bits are read from a padded copy. The compiled
functions raise ValueError for damage, which their callers turn into BadReplyError.
"""

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise

import google_crc32c
import numpy as np

from trimtab.base.compiling import Bytes, compiled, inlined, threaded
from trimtab.base.series import Ints, Readings
from trimtab.usage.sources.prometheus.remote_read import query_index_field
from trimtab.usage.sources.prometheus.series import (
    BadReplyError,
    Piece,
    UnsupportedError,
    one_per_instant,
)

MAX_FRAME_BYTES = 50_000_000  # what Prometheus's own client accepts
MAX_LABEL_BYTES = 2**20  # of all the labels of one series

_CHECKSUM_BYTES = 4
_LONGEST_LENGTH = 5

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


def _damaged(problem: object) -> BadReplyError:
    return BadReplyError(
        f"the remote-read reply is damaged: {problem}; "
        "check any proxy on the way, or use --read-method query"
    )


class FrameReader:
    """Parses a remote-read reply as its bytes arrive, and returns each whole frame's series."""

    def __init__(self, end_marker: int | None = None) -> None:
        """`end_marker` is the index of a last query, whose answer shows that the reply is whole."""
        self.saw_end_marker = False
        self._marker_field = None if end_marker is None else query_index_field(end_marker)
        self._pending: list[bytes] = []
        self._missing = 0
        self._text = np.empty(MAX_LABEL_BYTES, np.uint8)

    def feed(self, data: bytes) -> list[Piece]:
        self._pending.append(data)
        self._missing -= len(data)
        if self._missing > 0:
            return []
        data, at = b"".join(self._pending), 0
        pieces: list[Piece] = []
        while True:
            start, end = self._bounds(data, at)
            if end > len(data):
                self._pending, self._missing = [data[at:]], end - len(data)
                return pieces
            frame = data[start:end]
            if google_crc32c.value(frame) != int.from_bytes(data[start - _CHECKSUM_BYTES : start]):
                raise _damaged("a frame's checksum is wrong")
            series, rest = _series(frame, self._text)
            if rest == self._marker_field:
                self.saw_end_marker = True
            elif self.saw_end_marker:
                raise UnsupportedError("the store does not answer a request's queries in order")
            else:
                pieces += series
            at = end

    def finish(self) -> None:
        if any(self._pending):
            raise _damaged("it ends in the middle of a frame")

    @staticmethod
    def _bounds(data: bytes, at: int) -> tuple[int, int]:
        """Returns where the frame at `at` starts and ends. The end may lie beyond `data`."""
        size = 0
        for index, byte in enumerate(data[at : at + _LONGEST_LENGTH]):
            size |= (byte & 0x7F) << 7 * index
            if size > MAX_FRAME_BYTES or index == _LONGEST_LENGTH - 1:
                raise _damaged(f"a frame claims over {MAX_FRAME_BYTES:,} bytes")
            if byte < 0x80:
                if not size:
                    raise _damaged("a frame is empty")
                start = at + index + 1 + _CHECKSUM_BYTES
                return start, start + size
        return at, len(data) + 1


def _series(frame: bytes, text: Bytes) -> tuple[list[Piece], bytes]:
    """Returns a frame's series, and the bytes after them, which say which query they answer."""
    data, end = np.frombuffer(frame, np.uint8), 0
    pieces: list[Piece] = []
    while end < len(frame):
        try:
            start, stop, length = next_series(data, end, text)
        except _UnknownEncodingError:
            raise UnsupportedError("its chunks have an encoding unknown to trimtab") from None
        except ValueError as error:
            raise _damaged(error) from None
        if start < 0:
            break
        end = stop
        words = iter(text[:length].tobytes().decode(errors="replace").split("\0"))
        labels = dict(zip(words, words, strict=False))
        encoded = data[start:end]
        pieces.append(Piece(labels, functools.partial(_decode, encoded), end - start, encoded))
    return pieces, frame[end:]


def _decode(encoded: Bytes) -> Readings:
    return decode_together([encoded])[0]


def decode_together(encoded: Sequence[Bytes]) -> list[Readings]:
    """Decodes the XOR chunks of several series in one call, mostly without holding the GIL."""
    edges = np.array([0, *accumulate(map(len, encoded))], np.int64)
    try:
        times, words, starts, overlaps = series_samples(np.concatenate(encoded), edges)
    except ValueError as error:
        raise _damaged(error) from None
    values = words.view(np.float64)
    found = [Readings(times[a:b], values[a:b]) for a, b in pairwise(starts.tolist())]
    for index in overlaps.nonzero()[0].tolist():
        found[index] = one_per_instant(found[index])
    return found


class _UnknownEncodingError(ValueError):
    """A chunk is not XOR-encoded, as that of a native histogram is not."""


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
    """Reads a protobuf field. Returns its tag, its value or where its bytes start, and its end."""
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
    """Finds the next series in a frame, and writes its labels to `text`.

    Returns the series' start and end, or -1 if there is none, and the length of the text. Each name
    and value is followed by a zero byte. A series with a chunk that cannot be decoded is refused
    here already, while the caller can still ask for it in another way.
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
    """Returns where a chunk's bits start and end, its sample count, and its stated time range."""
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
        raise _UnknownEncodingError("a chunk has an unknown encoding")
    if stop - first < 2:
        raise ValueError("a chunk has no header")
    count = int(np.int64(data[first])) << 8 | int(np.int64(data[first + 1]))
    if count > 4 * (stop - first):
        raise ValueError("a chunk claims more samples than it can hold")
    return first + 2, stop, count, earliest, latest


@threaded
def series_samples(data: Bytes, edges: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Decodes the series that lie between `edges`, without staleness markers and infinities.

    Returns the times and the values' bit patterns of all series, end to end; where each series
    begins in those; and for each, how many of its chunks overlap the one before in time.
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
    """Reads 1 to 57 bits, with one big-endian load."""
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
    """Reads a timestamp's delta of deltas. Returns it, and the position of the next bit."""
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
    """Decodes one chunk into `times` and `words` from `filled` on, and returns their new length."""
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
