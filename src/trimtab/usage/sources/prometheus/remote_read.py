"""Reads samples by streamed remote read, and makes sure that each reply is whole.

The protocol has no end marker, and a proxy such as nginx may end a reply normally when the backend
dies. But the backend answers a request's queries in order, and each frame names its query. So every
request ends with a query for a sample that an earlier reply has shown, as an end marker.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import cramjam

from trimtab.base.times import Span
from trimtab.cluster.client.failures import TooLarge, Unreachable
from trimtab.cluster.client.http import HttpEndpoint
from trimtab.usage.samples import LONGEST_SCRAPE
from trimtab.usage.sources.prometheus.series import Matcher, Piece, Selector, UnsupportedError

MAX_REPLY_BYTES = 2**30
_SERIES_FOR_A_MARKER = 2000  # a shorter reply is read to its end, which keeps the connection open
_ENDED_EARLY = "a remote-read reply ended early; check the store and any proxy to it"

_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Read-Version": "0.1.0",
}
_STREAMED_TYPE = "application/x-streamed-protobuf"

_OPERATORS = {"=": 0, "!=": 1, "=~": 2, "!~": 3}
_STREAMED_XOR_CHUNKS = 1


class _Query(NamedTuple):
    selector: Selector
    span: Span


class StreamReader:
    """Sends remote-read requests to one backend, and remembers the end marker between them."""

    def __init__(
        self,
        endpoint: HttpEndpoint,
        timeout: float,
        has_samples: Callable[[Selector, Span], Awaitable[bool]],
    ) -> None:
        """`has_samples` asks the query API, where a reply that was cut off is always noticed."""
        self._endpoint = endpoint
        self._timeout = timeout
        self._has_samples = has_samples
        self.marker: _Query | None = None

    async def read(self, selectors: Sequence[Selector], span: Span) -> list[Piece]:
        """Reads the series. A reply that ends early raises Unreachable, which is worth a retry."""
        if not self.marker:
            await self.find_marker(selectors, span)
        if self.marker:
            return await self._request(selectors, span, self.marker)
        for selector in selectors:
            if await self._has_samples(selector, span):
                raise Unreachable(_ENDED_EARLY)
        return []

    async def find_marker(self, selectors: Sequence[Selector], span: Span) -> list[Piece]:
        """Reads series to find a sample for the end marker. The result may be incomplete."""
        pieces = await self._request(selectors, span, None)
        markers = filter(None, (_marker_from(piece, selectors) for piece in pieces))
        self.marker = next(markers, self.marker)
        return pieces

    async def _request(
        self, selectors: Sequence[Selector], span: Span, marker: _Query | None
    ) -> list[Piece]:
        queries = [_Query(_literal(each), span) for each in selectors]
        async with self._endpoint.request(
            "POST",
            "/api/v1/read",
            headers=_HEADERS,
            body=_encode_request([*queries, marker] if marker else queries),
            timeout=self._timeout,
        ) as response:
            if response.content_type != _STREAMED_TYPE:
                raise UnsupportedError("the store does not stream its replies")
            from trimtab.usage.sources.prometheus.chunks import FrameReader

            reader, pieces, size = FrameReader(len(queries) if marker else None), [], 0
            async for data in response.content.iter_any():
                size += len(data)
                if size > MAX_REPLY_BYTES:
                    raise TooLarge(f"a remote-read reply is over {MAX_REPLY_BYTES:,} bytes")
                pieces += reader.feed(data)
                if not marker and len(pieces) > _SERIES_FOR_A_MARKER:
                    return pieces
            reader.finish()
        if marker and not reader.saw_end_marker:
            self.marker = None  # the backend may have lost that very sample
            raise Unreachable(_ENDED_EARLY)
        return pieces


def _marker_from(piece: Piece, selectors: Sequence[Selector]) -> _Query | None:
    """Returns an end marker: a small query that this series answers. None if it is empty."""
    times = piece.decode().times
    selector = next((s for s in selectors if s.metric == piece.labels.get("__name__")), None)
    if not (selector and len(times)):
        return None
    # Not by all labels, since the reply also has external labels, which match nothing.
    pod = (Matcher(name, "=", value) for name, value in piece.labels.items() if _names_a_pod(name))
    # Another replica of the backend has scraped the series at other moments.
    span = Span(times.item(-1) - LONGEST_SCRAPE, times.item(-1) + 1)
    return _Query(_literal(selector.narrowed(*pod)), span)


def _names_a_pod(label: str) -> bool:
    return label.endswith(("pod", "pod_name", "pod.name"))


def _literal(selector: Selector) -> Selector:
    """Turns `=` matchers into regexes, since remote read blanks `=` on an external label."""
    matchers = (
        Matcher.any_of(each.label, [each.value]) if each.operator == "=" else each
        for each in selector.matchers
    )
    return Selector(selector.metric, tuple(matchers))


def _varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Encodes a protobuf message. The request's few fields do not justify a protobuf library."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def query_index_field(index: int) -> bytes:
    """Returns the protobuf field that ends each frame of query `index`, which must be over 0."""
    return _message((2, index))


def _encode_request(queries: Sequence[_Query]) -> bytes:
    def query(selector: Selector, span: Span) -> bytes:
        matchers = (
            (3, _message((1, _OPERATORS[operator]), (2, label.encode()), (3, value.encode())))
            for label, operator, value in (
                Matcher("__name__", "=", selector.metric),
                *selector.matchers,
            )
        )
        return _message((1, max(0, span.start)), (2, span.end - 1), *matchers)

    request = _message(*((1, query(*each)) for each in queries), (2, _STREAMED_XOR_CHUNKS))
    return bytes(cramjam.snappy.compress_raw(request))
