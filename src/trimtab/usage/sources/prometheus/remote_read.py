"""The request for a streamed remote read. Its few fields do not justify a protobuf runtime."""

from collections.abc import Sequence
from typing import NamedTuple

import cramjam

from trimtab.base.times import Span
from trimtab.usage.sources.prometheus.series import Matcher, Selector

HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Read-Version": "0.1.0",
}
STREAMED_TYPE = "application/x-streamed-protobuf"

_OPERATORS = {"=": 0, "!=": 1, "=~": 2, "!~": 3}
_STREAMED_XOR_CHUNKS = 1


class Query(NamedTuple):
    selector: Selector
    span: Span


def _varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def query_index_field(index: int) -> bytes:
    """How a frame ends if it answers the query at `index`, which is above zero."""
    return _message((2, index))


def encode_request(queries: Sequence[Query]) -> bytes:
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
