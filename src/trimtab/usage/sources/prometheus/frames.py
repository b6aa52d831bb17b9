"""The reply to a streamed remote read: checksummed frames, each holding series of chunks."""

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise

import google_crc32c
import numpy as np

from trimtab.base.compiling import Bytes
from trimtab.base.series import Readings
from trimtab.usage.sources.prometheus import chunks
from trimtab.usage.sources.prometheus.remote_read import query_index_field
from trimtab.usage.sources.prometheus.series import (
    BadReplyError,
    Piece,
    UnsupportedError,
    one_per_instant,
)

MAX_FRAME_BYTES = 50_000_000  # what Prometheus's own client accepts
MAX_LABEL_BYTES = 2**20  # of one series

_CHECKSUM_BYTES = 4
_LONGEST_LENGTH = 5


def _damaged(problem: object) -> BadReplyError:
    return BadReplyError(
        f"the remote-read reply is damaged: {problem}; "
        "check any proxy on the way, or use --read-method query"
    )


class FrameReader:
    """Takes a reply in parts of any size, and gives the series of each frame as it completes."""

    def __init__(self, end_marker: int | None = None) -> None:
        """`end_marker` is the index of a last query, whose series only show that all else came."""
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
    """Also what follows the last series, which is the index of the query that they answer."""
    data, end = np.frombuffer(frame, np.uint8), 0
    pieces: list[Piece] = []
    while end < len(frame):
        try:
            start, stop, length = chunks.next_series(data, end, text)
        except chunks.UnknownEncodingError:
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
    """Decodes several series in one call, for most of which other threads can run."""
    edges = np.array([0, *accumulate(map(len, encoded))], np.int64)
    try:
        times, words, starts, overlaps = chunks.series_samples(np.concatenate(encoded), edges)
    except ValueError as error:
        raise _damaged(error) from None
    values = words.view(np.float64)
    found = [Readings(times[a:b], values[a:b]) for a, b in pairwise(starts.tolist())]
    for index in overlaps.nonzero()[0].tolist():
        found[index] = one_per_instant(found[index])
    return found
