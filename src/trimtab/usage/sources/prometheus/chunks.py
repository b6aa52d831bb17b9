"""Decodes a streamed remote-read reply: checksummed protobuf frames that hold XOR chunks.

Compiled code checks no bounds by itself, so every length is checked against the end of its message
before use, and the bits are followed by padding. The compiled functions raise ValueError for
damage, which their callers turn into BadReplyError.
"""

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated

import google_crc32c
import numpy as np

from trimtab.base.compiling import Bytes, compiled, inlined, threaded
from trimtab.base.series import Ints, Readings
from trimtab.usage.sources.prometheus.remote_read import query_index_field
from trimtab.usage.sources.prometheus.series import (
    BadReplyError,
    Chunks,
    Labels,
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
_PADDING = bytes(64)  # more than the first two samples, or any later one, can take
_NUMBER, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_SERIES = _LABEL = _NAME = 1 << 3 | _BYTES
_CHUNK = _VALUE = 2 << 3 | _BYTES
_MIN_TIME, _MAX_TIME, _ENCODING, _DATA = 1 << 3, 2 << 3, 3 << 3, 4 << 3 | _BYTES
_EXPONENT = 0x7FF << 52
_RUN = 16  # repeats that are decoded at once
_TIME_BITS = 46  # of milliseconds; far off, and no chunk of such gaps can overflow

_Received = Annotated[Bytes, "read-only"]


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
        self._header = b""  # as much of the next frame's length and checksum as has arrived
        self._parts: list[memoryview] = []  # of the current frame
        self._missing = self._checksum = 0
        self._text = np.empty(MAX_LABEL_BYTES, np.uint8)
        self._shared_labels: dict[bytes, Labels] = {}
        self._words: dict[str, str] = {}  # so that series share one copy of each name and value

    def feed(self, data: bytes) -> list[Piece]:
        pieces: list[Piece] = []
        view, at = memoryview(data), 0
        while at < len(data):
            if not self._missing:
                at = self._read_header(data, at)
                continue
            self._parts.append(part := view[at : at + self._missing])
            at, self._missing = at + len(part), self._missing - len(part)
            if not self._missing:
                pieces += self._read_frame(b"".join(self._parts))
                self._parts.clear()
        return pieces

    def finish(self) -> None:
        if self._header or self._missing:
            raise _damaged("it ends in the middle of a frame")

    def _read_header(self, data: bytes, at: int) -> int:
        """Reads a frame's length and checksum from `at` on, and returns where it has got to."""
        known, size = len(self._header), 0
        header = self._header + data[at : at + _LONGEST_LENGTH + _CHECKSUM_BYTES]
        for index, byte in enumerate(header):
            size |= (byte & 0x7F) << 7 * index
            if size > MAX_FRAME_BYTES or index == _LONGEST_LENGTH - 1:
                raise _damaged(f"a frame claims over {MAX_FRAME_BYTES:,} bytes")
            if byte >= 0x80:
                continue
            if not size:
                raise _damaged("a frame is empty")
            if (end := index + 1 + _CHECKSUM_BYTES) > len(header):
                break
            self._header, self._missing = b"", size
            self._checksum = int.from_bytes(header[index + 1 : end])
            return at + end - known
        self._header = header
        return len(data)

    def _read_frame(self, frame: bytes) -> list[Piece]:
        if google_crc32c.value(frame) != self._checksum:
            raise _damaged("a frame's checksum is wrong")
        data, end = np.frombuffer(frame, np.uint8), 0
        pieces: list[Piece] = []
        while end < len(frame):
            try:
                start, stop, samples, length = next_series(data, end, self._text)
            except _UnknownEncodingError:
                raise UnsupportedError("its chunks have an encoding unknown to trimtab") from None
            except ValueError as error:
                raise _damaged(error) from None
            if start < 0:
                break
            end, chunks = stop, Chunks(data[start:stop], samples)
            labels = self._labels(self._text[:length].tobytes()) if length else {}
            pieces.append(Piece(labels, functools.partial(_decode, chunks), stop - start, chunks))
        # What follows the series says which query they answer.
        if frame[end:] == self._marker_field:
            self.saw_end_marker = True
            return []
        if self.saw_end_marker:
            raise UnsupportedError("the store does not answer a request's queries in order")
        return pieces

    def _labels(self, text: bytes) -> Labels:
        """Parses a series' labels. A container's metrics share all but the first, their name."""
        name, value, rest = text.split(b"\0", 2)
        if (shared := self._shared_labels.get(rest)) is None:
            texts = rest.decode(errors="replace").split("\0")
            words = map(self._words.setdefault, texts, texts)
            shared = self._shared_labels[rest] = dict(zip(words, words, strict=False))
        return {name.decode(errors="replace"): value.decode(errors="replace"), **shared}


def _decode(chunks: Chunks) -> Readings:
    return decode_together([chunks])[0]


def decode_together(series: Sequence[Chunks]) -> list[Readings]:
    """Decodes the XOR chunks of several series in one call, which does not hold the GIL."""
    encoded, samples = zip(*series, strict=True)
    # Unlike np.concatenate, this does not give up the GIL, and wait for it again, for each series.
    data = np.frombuffer(b"".join((*encoded, _PADDING)), np.uint8)
    edges = np.array([0, *accumulate(map(len, encoded))], np.int64)
    times, words = np.empty((2, sum(samples)), np.int64)
    starts, overlaps = np.zeros((2, len(edges)), np.int64)
    try:
        series_samples(data, edges, times, words, starts, overlaps)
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
    value = shift = 0
    while at < end and shift < 64:
        byte = int(np.int64(data[np.uint64(at)]))
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
    raise ValueError("a number is cut short")


@inlined
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Reads a protobuf field. Returns its tag, its value or where its bytes start, and its end."""
    tag, at = _varint(data, at, end)
    kind = tag & 7
    if kind == _FIXED64 or kind == _FIXED32:  # noqa: SIM109 (a tuple compiles to slower code)
        value = 8 if kind == _FIXED64 else 4
    elif kind == _NUMBER or kind == _BYTES:  # noqa: SIM109
        value, at = _varint(data, at, end)
    else:
        raise ValueError("a field has an unknown type")
    if kind == _NUMBER:
        return tag, value, at
    if value < 0 or value > end - at:
        raise ValueError("a field is longer than its message")
    return tag, at, at + value


@compiled
def next_series(frame: _Received, at: int, text: Bytes) -> tuple[int, int, int, int]:
    """Finds the next series in a frame, and writes its labels to `text`.

    Returns the series' start and end, or -1 if there is none, its number of samples, and the length
    of the text. Each name and value is followed by a zero byte. A series with a chunk that cannot
    be decoded is refused here already, while the caller can still ask for it in another way.
    """
    tag = start = samples = length = 0
    while tag != _SERIES:
        if at >= len(frame):
            return -1, -1, 0, 0
        tag, start, at = _field(frame, at, len(frame))
    inner = start
    while inner < at:
        tag, part, inner = _field(frame, inner, at)
        if tag == _LABEL:
            length = _copy_label(frame, part, inner, text, length)
        elif tag == _CHUNK:
            samples += _chunk(frame, part, inner)[2]
    if samples > MAX_FRAME_SAMPLES:
        raise ValueError("a frame holds too many samples")
    return start, at, samples, length


@inlined
def _copy_label(data: Bytes, start: int, end: int, text: Bytes, length: int) -> int:
    """Appends a label's name and value to `text`, and returns its new length."""
    wanted = _NAME
    while wanted <= _VALUE:
        at, first, stop = start, 0, 0
        while at < end:
            tag, value, at = _field(data, at, end)
            if tag == wanted:
                first, stop = value, at
        if length + stop - first >= len(text):
            raise ValueError("a series' labels are too long")
        while first < stop:
            byte = data[np.uint64(first)]
            text[np.uint64(length)] = byte + (byte == 0)
            first, length = first + 1, length + 1
        text[np.uint64(length)] = 0
        wanted, length = wanted + _VALUE - _NAME, length + 1
    return length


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
def series_samples(
    data: _Received, edges: Ints, times: Ints, words: Ints, starts: Ints, overlaps: Ints
) -> None:
    """Decodes the series that lie between `edges`, without staleness markers and infinities.

    It writes the times and the values' bit patterns of all series, end to end, for which there must
    be as much room as `next_series` counted; where each series begins in those; and for each,
    whether a chunk overlaps the one before in time.
    """
    filled = 0
    for series in range(len(edges) - 1):
        at, end = edges[series], edges[series + 1]
        while at < end:
            tag, chunk, at = _field(data, at, end)
            if tag != _CHUNK:
                continue
            first, stop, count, earliest, latest = _chunk(data, chunk, at)
            before = filled
            if count:
                filled = _decode_xor(data, first, stop, count, times, words, filled)
            if filled == before:
                continue
            if times[before] < earliest or times[filled - 1] > latest:
                raise ValueError("a chunk's samples lie outside its time range")
            if starts[series] < before and times[before] <= times[before - 1]:
                overlaps[series] = 1
        starts[series + 1] = filled


@inlined
def _peek(data: Bytes, bit: int) -> int:
    """Returns the next 57 bits or more as the top of a signed word, with one big-endian load."""
    word = 0
    for offset in range(8):
        word = word << 8 | int(np.int64(data[np.uint64((bit >> 3) + offset)]))
    return word << (bit & 7)


@inlined
def _top(word: int, width: int) -> int:
    return int(np.int64(np.uint64(word) >> np.uint64(64 - width)))


@inlined
def _bits(data: Bytes, bit: int, width: int) -> int:
    """Reads 1 to 64 bits."""
    ninth = int(np.int64(data[np.uint64((bit >> 3) + 8)]))
    return _top(_peek(data, bit) | ninth << (bit & 7) >> 8, width)


@inlined
def _append(time: int, word: int, times: Ints, words: Ints, filled: int) -> int:
    """Writes a sample, and returns the new length, which leaves it out unless it is finite."""
    times[np.uint64(filled)], words[np.uint64(filled)] = time, word
    return filled + (word & _EXPONENT != _EXPONENT)


@inlined
def _decode_xor(
    data: Bytes, first: int, stop: int, count: int, times: Ints, words: Ints, filled: int
) -> int:
    """Decodes one chunk into `times` and `words` from `filled` on, and returns their new length."""
    zigzag, at = _varint(data, first, stop)
    time, word = zigzag >> 1 ^ -(zigzag & 1), _bits(data, at * 8, 64)
    if at + 8 > stop or time >> _TIME_BITS:
        raise ValueError("a chunk's first sample is cut short or makes no sense")
    filled = _append(time, word, times, words, filled)
    if count == 1:
        return filled
    gap, at = _varint(data, at + 8, stop)
    bit, left, width, trailing = at * 8, count - 1, 64, 0
    ahead = _peek(data, bit)
    # Each round reads a value, and then how the gap to the next sample changes.
    while left:
        if ahead < 0:  # the value changes
            if ahead << 1 < 0:  # and so does the part of it that differs
                head = _top(ahead, 13)
                width = (head - 1 & 63) + 1
                trailing, bit = 64 - (head >> 6 & 31) - width, bit + 11
            word ^= _bits(data, bit + 2, width) << (trailing & 63)
            bit += 1 + width
        time, bit, left = time + gap, bit + 1, left - 1
        # A negative number has its high bits set too.
        if (stop * 8 - bit | trailing | gap - 1 | time) >> _TIME_BITS:
            raise ValueError("a chunk's bits are cut short or make no sense")
        filled = _append(time, word, times, words, filled)
        ahead = _peek(data, bit)
        if _top(ahead, 4) == 0b1111:
            gap, bit = gap + _bits(data, bit + 4, 64), bit + 68
            ahead = _peek(data, bit)
        elif ahead < 0:
            # The prefixes 10, 110 and 1110 are followed by 14, 17 and 20 bits. They alternate too
            # often for a branch.
            longer = (ahead >> 62 & 1) + (ahead >> 62 & ahead >> 61 & 1)
            size = 14 + 3 * longer
            change = _top(ahead << 2 + longer, size)
            gap += change - ((change > 1 << size - 1) << size)
            bit, ahead = bit + 16 + 4 * longer, ahead << 16 + 4 * longer
        else:
            # A constant on an even clock, such as a start time, takes two zero bits a sample.
            if not _top(ahead, 2 * _RUN + 1) and left > _RUN and bit + 2 * _RUN < stop * 8:
                for _ in range(_RUN):
                    time += gap
                    filled = _append(time, word, times, words, filled)
                bit, left, ahead = bit + 2 * _RUN, left - _RUN, ahead << 2 * _RUN
            bit, ahead = bit + 1, ahead << 1
    return filled
