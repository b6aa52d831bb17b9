"""Defines how series are selected, and how those that come back are decoded and joined."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trimtab.base.errors import SourceError
from trimtab.base.grouping import group_by
from trimtab.base.series import NO_READINGS, Readings, Scraped, in_order
from trimtab.base.tasks import map_ahead

Labels = dict[str, str]

NAMES_PER_REQUEST = 25  # in one matcher, which keeps the URL short
_NAME_CHARACTERS = 5000  # in one request, which keeps its URL under 8 KiB
# Of encoded series. Smaller batches take more hand-overs, and larger ones more fresh memory.
_BATCH_BYTES = 2**19
_BATCHES_AHEAD = 2


class BadReplyError(SourceError):
    """The backend's answer is damaged, partial, or not in Prometheus's format."""


class UnsupportedError(SourceError):
    """The backend cannot answer by this read method, but may by another."""


def needs_quotes(label: str) -> bool:
    """Whether PromQL can name a label only in quotes, which it allows since Prometheus 3."""
    return not (label.isascii() and label.isidentifier())


def label_list(labels: Iterable[str]) -> str:
    """Writes the names of labels for PromQL, as in `by (...)`."""
    return ",".join(json.dumps(each) if needs_quotes(each) else each for each in labels)


class Matcher(NamedTuple):
    """A PromQL label matcher."""

    label: str
    operator: Literal["=", "!=", "=~", "!~"]
    value: str

    @staticmethod
    def any_of(label: str, values: Iterable[str]) -> "Matcher":
        escaped = (re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", value) for value in values)
        return Matcher(label, "=~", "|".join(escaped))


class Selector(NamedTuple):
    """A PromQL series selector. `str` gives its text."""

    metric: str
    matchers: tuple[Matcher, ...] = ()

    def __str__(self) -> str:
        metric, matchers = self
        if metric and needs_quotes(metric.replace(":", "_")):
            # Prometheus 2 accepts this form too, so any backend can be asked for such a metric.
            metric, matchers = "", (Matcher("__name__", "=", metric), *matchers)
        # A JSON string is also a valid PromQL string.
        terms = (
            f"{label_list([label])}{operator}{json.dumps(value, ensure_ascii=False)}"
            for label, operator, value in matchers
        )
        return f"{metric}{{{','.join(terms)}}}"

    def narrowed(self, *matchers: Matcher) -> "Selector":
        return Selector(self.metric, (*self.matchers, *matchers))


class Chunks(NamedTuple):
    """One series' XOR chunks, as remote read sent them."""

    encoded: NDArray[np.uint8]
    samples: int


class Piece(NamedTuple):
    """A series, or part of one, that is left encoded until it is needed, to save memory."""

    labels: Labels
    decode: Callable[[], Readings]
    size: int  # in bytes
    chunks: Chunks | None = None  # to be decoded together with others


def name_batches(pods: Iterable[str]) -> Iterator[list[str]]:
    """Splits the names of pods into lists that each fit one request."""
    names = sorted(pods)
    step = max(1, _NAME_CHARACTERS // (max(map(len, names), default=0) + len("%7C")))
    return (names[at : at + step] for at in range(0, len(names), step))


def one_per_instant(readings: Readings) -> Readings:
    """Sorts samples by time, and keeps the first of those that share a timestamp."""
    times, values = readings
    if (times[1:] > times[:-1]).all():
        return readings
    times, first = np.unique(times, return_index=True)
    return Readings(times, values[first])


def decoded(pieces: Sequence[Piece]) -> list[Scraped]:
    """Decodes each Piece to samples. Remote-read chunks go in one call, which frees the GIL."""
    together: Iterator[Readings] = iter(())
    if chunks := [piece.chunks for piece in pieces if piece.chunks]:
        from trimtab.usage.sources.prometheus.chunks import decode_together

        together = iter(decode_together(chunks))
    return [Scraped(p.labels, next(together) if p.chunks else p.decode()) for p in pieces]


def decoded_ahead(pieces: Iterable[Piece]) -> Iterator[Scraped]:
    """Yields each Piece's samples, while a second thread decodes the next few batches."""
    return chain.from_iterable(map_ahead(decoded, _batches(pieces), _BATCHES_AHEAD))


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + piece.size) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def whole_series(pieces: Sequence[Piece]) -> list[Scraped]:
    """Decodes the pieces, and joins those that have the same labels."""
    return joined(decoded(pieces))


def joined(parts: list[Scraped]) -> list[Scraped]:
    """Makes one series of the parts that have the same labels."""
    if len(parts) <= 1:
        return parts
    series = group_by(parts, lambda part: frozenset(part.labels.items()))
    return [
        own[0]
        if len(own) == 1
        else Scraped(
            own[0].labels, one_per_instant(in_order([p.readings for p in own], NO_READINGS))
        )
        for own in series.values()
    ]
