"""Decodes the JSON replies of Prometheus's query API, and refuses those that are partial."""

import functools
import re
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
import numpy as np

from trimtab.base.documents import parse_documents
from trimtab.base.errors import InputError
from trimtab.base.series import Readings, within
from trimtab.base.times import SECOND, Span
from trimtab.cluster.client.failures import TooLarge, one_line
from trimtab.usage.sources.prometheus.series import BadReplyError, Labels, Piece, one_per_instant

T = TypeVar("T")


class _Reply(msgspec.Struct, Generic[T], rename="camel"):
    status: str
    data: T | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics


class _Series(msgspec.Struct):
    metric: Labels
    values: msgspec.Raw = msgspec.Raw(b"[]")


class _Result(msgspec.Struct):
    result: list[_Series] | None = None


class _Sample(msgspec.Struct):
    metric: Labels
    value: tuple[float, float]


class _Vector(msgspec.Struct):
    result: list[_Sample] | None = None


class _Config(msgspec.Struct):
    yaml: str


class _Global(msgspec.Struct):
    external_labels: Labels | None = None


class _Settings(msgspec.Struct):
    shared: _Global = msgspec.field(name="global")


_ANY = msgspec.json.Decoder(_Reply[object])
_CONFIG = msgspec.json.Decoder(_Reply[_Config])
_LABEL_SETS = msgspec.json.Decoder(_Reply[list[Labels]])
_NAMES = msgspec.json.Decoder(_Reply[list[str]])
_RESULT = msgspec.json.Decoder(_Reply[_Result])
_VECTOR = msgspec.json.Decoder(_Reply[_Vector], strict=False)
_NUMBERS = msgspec.json.Decoder(list[float])
_PAIRS = msgspec.json.Decoder(list[tuple[float, str]])
_BEGUN = re.compile(rb'\s*\{\s*"status"\s*:\s*"success"')
# Older Thanos warns of a range that no backend has, and hints on PromQL say nothing about the data.
_HARMLESS = re.compile("PromQL (info|warning)|No StoreAPIs matched")
# In this order. A metric may be called "cpu_throttled_total", and a namespace "rate-limit".
_NAMES_IN_MESSAGES = (
    re.compile(r"\S*%[0-9A-F]{2}\S*"),  # a query in a URL
    re.compile(r'[\w:]*\{(\w+\s*[=!]|\\*"[^"]*"\s*[,=!}])([^{}]|\{[^{}]*\})*\}?'),  # a selector
    re.compile(r'"[^"\s]*"' r"|'[^'\s]*'"),  # one quoted word
    re.compile(r"\b[a-z0-9]+([_:][a-z0-9]+)+\b|\bnamespace[ =:]+\S+"),
)


def without_names(message: str) -> str:
    """Returns a store's message without the queries and names that it quotes, to be classified."""
    for pattern in _NAMES_IN_MESSAGES:
        message = pattern.sub(" ", message)
    return message


def _data(body: bytes, decoder: msgspec.json.Decoder[_Reply[T]]) -> T | None:
    """Returns a reply's `data`, or raises TooLarge if it is truncated, or else BadReplyError."""
    try:
        reply = decoder.decode(body)
    except (ValueError, RecursionError) as error:
        # VictoriaMetrics streams its reply, and breaks off if it meets a limit on the way.
        if _BEGUN.match(body) and not isinstance(error, msgspec.ValidationError):
            raise TooLarge("the reply breaks off before its end") from None
        raise BadReplyError(
            "the reply is not Prometheus's JSON; check the address and its path prefix"
        ) from None
    problems = [warning for warning in reply.warnings or () if not _HARMLESS.match(warning)]
    if reply.status != "success" or reply.is_partial:
        problems.append(reply.error or "some nodes did not answer")
    if not problems:
        return reply.data
    if all("truncated" in without_names(one_line(problem)) for problem in problems):
        raise TooLarge(one_line(problems[0]))
    raise BadReplyError(f"the reply is partial ({one_line(problems[0])}); check the store's health")


def external_labels(body: bytes) -> Labels:
    """Returns the external labels in a reply from /api/v1/status/config."""
    config = _data(body, _CONFIG)
    with suppress(InputError, msgspec.ValidationError):
        text = config.yaml if config else ""  # Each ServiceMonitor adds hundreds of values.
        for document in parse_documents(text, "its configuration", max_values=2_000_000):
            return msgspec.convert(document, _Settings).shared.external_labels or {}
    return {}


def label_sets(body: bytes) -> list[Labels]:
    return _data(body, _LABEL_SETS) or []


def label_values(body: bytes) -> list[str]:
    return _data(body, _NAMES) or []


def pieces(body: bytes, span: Span, *, few: bool) -> list[Piece]:
    """Returns the series of a range vector, each of which decodes to its samples in `span`."""
    data = _data(body, _RESULT)
    return [
        Piece(each.metric, functools.partial(_samples, each.values, span, few), len(each.values))
        for each in (data and data.result) or []
    ]


def _samples(pairs: msgspec.Raw, span: Span, few: bool) -> Readings:
    if not few:
        from trimtab.usage.sources.prometheus.json_samples import plain_pairs

        if plain := plain_pairs(np.frombuffer(memoryview(pairs), np.uint8)):
            return within(one_per_instant(plain), span)
    try:
        # [[time, "value"], ...] without its inner brackets and quotes decodes three times faster.
        flat = _NUMBERS.decode(b"[%b]" % bytes(pairs).translate(None, b'[]"'))
        table = np.fromiter(flat, np.float64, len(flat)).reshape(-1, 2)
    except ValueError:
        table = _with_special_values(pairs)
    times = np.rint(table[:, 0] * SECOND).astype(np.int64)
    return within(one_per_instant(Readings(times, table[:, 1].copy())), span)


def _with_special_values(pairs: msgspec.Raw) -> np.typing.NDArray[np.float64]:
    """Decodes samples the slow way, which accepts NaN and infinities and then drops them."""
    try:
        table = np.array([(time, float(text)) for time, text in _PAIRS.decode(pairs)]).reshape(
            -1, 2
        )
    except ValueError:
        raise BadReplyError("the reply has a sample that is no number; check the store") from None
    return np.asarray(table[np.isfinite(table[:, 1])])


def vector(body: bytes) -> list[tuple[Labels, float]] | None:
    """Returns the rows of an instant vector, or None for another result, such as a scalar."""
    if not re.search(rb'"resultType"\s*:\s*"vector"', body):
        _data(body, _ANY)  # raises if the reply is cut off or partial
        return None
    data = _data(body, _VECTOR)
    return [(each.metric, each.value[1]) for each in (data and data.result) or []]


def has_result(body: bytes) -> bool:
    data = _data(body, _RESULT)
    return bool(data and data.result)
