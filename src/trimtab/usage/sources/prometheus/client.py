"""Asks a metrics backend for labels, summaries and samples, by remote read or the query API."""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

from trimtab.base.errors import SourceError
from trimtab.base.series import Readings, Scraped
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, SECOND, Span
from trimtab.cluster.client.failures import HttpError, Unreachable
from trimtab.cluster.client.http import HttpEndpoint, read_body
from trimtab.usage.samples import LOOKBACK
from trimtab.usage.sources.prometheus import managed, replies, retries
from trimtab.usage.sources.prometheus.letter_case import LetterCase
from trimtab.usage.sources.prometheus.link import MeteredEndpoint
from trimtab.usage.sources.prometheus.remote_read import MAX_REPLY_BYTES, StreamReader
from trimtab.usage.sources.prometheus.series import (
    BadReplyError,
    Labels,
    Matcher,
    Piece,
    Selector,
    UnsupportedError,
    label_list,
    whole_series,
)

T = TypeVar("T")

# Thanos and VictoriaMetrics may otherwise answer with whatever part of the data they can reach,
# and Thanos with averages, which hide memory peaks.
_WHOLE_AND_RAW = (
    ("partial_response", "false"),
    ("deny_partial_response", "1"),
    ("max_source_resolution", "0s"),
)
_ANY_JOB = Matcher("job", "=~", ".*")  # matches every series, also one without that label
_NO_SERIES = Selector("up", (Matcher("job", "=", "trimtab-probe"),))
PROBE_QUERY = f"vector(1) or {_NO_SERIES}"  # Azure requires a query to name a metric
_WHOLE_MINUTE = 1_500_000_000  # in Unix seconds; any would do
_OWN_METRICS_SECONDS, _OWN_METRICS_BYTES = 3, 8 * 2**20
# A limit met in mid-stream arrives as text after the frames, and so reads as damage.
_STREAM_FAILURES = (HttpError, Unreachable, UnsupportedError, BadReplyError, retries.OverLimitError)


@dataclass(frozen=True)
class QuerySettings:
    """The options that say how the backend is queried."""

    method: Literal["auto", "remote-read", "query"]
    concurrency: int
    gentle: bool
    timeout: float  # seconds without any data
    compress: bool
    limits: managed.StoreLimits = managed.NO_LIMITS  # as far as they are known beforehand


class Backend:
    """A client for one backend. Its reads of history are retried, and split if too large."""

    def __init__(self, endpoint: HttpEndpoint, settings: QuerySettings) -> None:
        self.settings = settings
        self.streams = settings.method != "query"  # whether remote read is in use
        self.fallback_reason = ""  # why remote read was given up
        self.endpoint = endpoint
        self.link = MeteredEndpoint(endpoint)
        self.answered: Counter[str] = Counter()  # requests to the query API, by route
        self._extra_params: Sequence[tuple[str, str]] = _WHOLE_AND_RAW
        self._streams = StreamReader(self.link, settings.timeout, self._has_samples)
        limiter = self._limiter = retries.RequestLimiter(settings.concurrency, rest=settings.gentle)
        self._lists, self._reads, self._queries = (retries.RangeSplitter(limiter) for _ in range(3))
        self._steps = retries.RangeSplitter(limiter)
        self._closed_ranges: bool | None = None  # whether a range includes its first instant
        self._takes_regex = False  # whether /series has answered a regular expression
        self._case = LetterCase()
        self._keep_to(settings.limits)

    def _keep_to(self, limits: managed.StoreLimits) -> None:
        """Keeps all later requests within a store's limits."""
        self._limits = limits
        self._limiter.quota_seconds = limits.quota_seconds
        self._lists.longest = limits.longest_list
        self._queries.longest = self._steps.longest = limits.longest_query
        if limits.is_managed:
            self._extra_params = ()
            if self.settings.method == "auto":
                self.streams, self.fallback_reason = False, f"{limits.name} has no remote read"

    async def _under_latest_limits(self, read: Callable[[], Awaitable[T]]) -> T:
        """Runs `read`, and again if the store meanwhile showed limits that were not kept."""
        while True:
            limits = self._limits
            try:
                found = await read()
            except SourceError:
                if self._limits is limits:
                    raise
            else:
                if self._limits is limits:
                    return found

    async def label_sets(self, selectors: Sequence[Selector], span: Span) -> list[Labels]:
        """Lists the labels of the series that the selectors match in `span`."""
        self._case.learn(selectors)

        async def read() -> list[Labels]:
            if not self._limits.one_selector_per_list:
                return await self._list(selectors, span)
            found = await together(*(self._list_one(each, span) for each in selectors))
            return list({frozenset(s.items()): s for own in found for s in own}.values())

        return await self._under_latest_limits(read)

    async def _list_one(self, selector: Selector, span: Span) -> list[Labels]:
        if self._limits.regex_in_lists:
            return await self._list([selector], span)
        regexes = managed.regex_matchers(selector)
        found = await self._list([managed.without_regex(selector)], span)
        return [labels for labels in found if managed.passes(labels, regexes)]

    async def _list(self, selectors: Sequence[Selector], span: Span) -> list[Labels]:
        """Asks /series. Azure behind a proxy shows itself here, by refusing regular expressions."""

        async def get(asked: Sequence[Selector], part: Span) -> list[Labels]:
            found = replies.label_sets(await self._get("series", _matching(asked, part)))
            return found if self._limits.keeps_case else list(map(self._case.restored, found))

        async def ask(part: Span) -> list[Labels]:
            if self._takes_regex or self._limits.is_managed or not selectors:
                return await get(selectors, part)
            # Azure would cut a long list short without a word, so the store must show what it is.
            first, *rest = selectors
            if not any(map(managed.regex_matchers, selectors)):
                first = first.narrowed(_ANY_JOB)
            try:
                found = await get([first, *rest], part)
            except HttpError as error:
                if retries.is_bad_request(error) and await self._refuses_regex(part):
                    self._keep_to(managed.AZURE)
                raise
            self._takes_regex = True
            return found

        return await self._lists.read(ask, span, tuple(selectors))

    async def _refuses_regex(self, span: Span) -> bool:
        """Whether /series answers a plain selector, but not the same with a regular expression."""
        answers = []
        for selector in (_NO_SERIES.narrowed(_ANY_JOB), _NO_SERIES):
            try:
                await self._get("series", _matching([selector], span))
                answers.append(True)
            except HttpError as error:
                if not retries.is_bad_request(error):
                    raise
                answers.append(False)
        return answers == [False, True]

    async def metric_names(self, metrics: Sequence[str], span: Span) -> list[str]:
        """Lists which of these metrics exist in `span`. An old or managed store ignores `span`."""
        route, wanted = "label/__name__/values", {metric.lower(): metric for metric in metrics}

        async def ask(part: Span) -> list[str]:
            params = _matching([Selector(metric) for metric in metrics], part)
            return replies.label_values(await self._get(route, params))

        async def read() -> list[str]:
            if not self._limits.is_managed:
                return await self._lists.read(ask, span, tuple(metrics))
            body = await self._limiter.run(partial(self._get, route, ()), lambda _: False)
            return replies.label_values(body)

        found = map(str.lower, await self._under_latest_limits(read))
        return [wanted[name] for name in found if name in wanted]

    async def vector(self, query: str) -> list[tuple[Labels, float]] | None:
        """Runs a user's own instant query now. Returns None if the result is not a vector."""
        return self._rows(await self._get("query", [("query", query)]))

    def _rows(self, body: bytes) -> list[tuple[Labels, float]] | None:
        rows = replies.vector(body)
        if self._limits.keeps_case or not rows:
            return rows
        return [(self._case.restored(labels), amount) for labels, amount in rows]

    def _pieces(self, body: bytes, span: Span, *, few: bool) -> list[Piece]:
        pieces = replies.pieces(body, span, few=few)
        if self._limits.keeps_case:
            return pieces
        return [each._replace(labels=self._case.restored(each.labels)) for each in pieces]

    async def summaries(
        self, query: Callable[[str], str], span: Span, *, overlap: int = 0
    ) -> list[tuple[Labels, float]]:
        """Runs an instant query over `span`. `query` builds it from a range such as `[3600s]`.

        A span that is too much for the backend is asked in parts, and each part gives its own rows.
        Each reaches back by `overlap`, so that a counter's rise between two parts is not lost.
        """

        async def ask(part: Span) -> list[tuple[Labels, float]]:
            period = _range_of(Span(part.start - overlap, part.end))
            params = [("query", query(period)), ("time", _ceil_seconds(part.end))]
            return self._rows(await self._get("query", params)) or []

        return await self._queries.read(ask, span, query(""))

    async def hourly(
        self, query: Callable[[str], str], short_query: Callable[[str], str], span: Span
    ) -> list[tuple[Labels, list[tuple[Span, float]]]]:
        """Runs a query like those of `summaries` for each whole hour of `span`, as one subquery.

        `short_query` is run for the rest of the span at each end. Labels may repeat.
        """
        start = min(-(-span.start // HOUR) * HOUR, span.end)
        hours = Span(start, max(start, span.end // HOUR * HOUR))

        async def ask(part: Span) -> list[tuple[Labels, list[tuple[Span, float]]]]:
            # A subquery's steps fall on whole hours, and each looks back over the hour before it.
            text = f"({query('[1h]')}){_range_of(part)[:-1]}:1h]"
            body = await self._get("query", [("query", text), ("time", _ceil_seconds(part.end))])
            rows = []
            for piece in self._pieces(body, Span(part.start + 1, part.end + 1), few=True):
                ends, amounts = (column.tolist() for column in piece.decode())
                periods = (Span(end - HOUR, end) for end in ends)
                rows.append((piece.labels, list(zip(periods, amounts, strict=True))))
            return rows

        async def at_end(part: Span) -> list[tuple[Labels, list[tuple[Span, float]]]]:
            rows = await self.summaries(short_query, part)
            return [(labels, [(part, amount)]) for labels, amount in rows]

        found = await together(
            at_end(Span(span.start, hours.start)),
            self._queries.read(ask, hours, query("")),
            at_end(Span(hours.end, span.end)),
        )
        return [row for rows in found for row in rows]

    async def by_step(self, query: Callable[[str], str], span: Span, step: int) -> list[Scraped]:
        """Runs a query like those of `summaries` over each step of `span`, to the millisecond.

        `span` must be whole steps. Each value is given the time at which its step begins.
        """
        text = query(f"[{step - await self._has_closed_ranges()}ms] offset 1ms")

        async def ask(part: Span) -> list[Piece]:
            # Multiples of the step, which a query frontend that aligns them leaves as they are.
            first, last = (part.start // step + 1) * step, part.end // step * step
            if first > last:
                return []
            times = {"start": first, "end": last, "step": step}
            params = [("query", text), *((name, _ceil_seconds(at)) for name, at in times.items())]
            body = await self._get("query_range", params)
            return self._pieces(body, Span(first, last + 1), few=True)

        series = whole_series(await self._steps.read(ask, span, text))
        return [Scraped(labels, Readings(ends - step, values)) for labels, (ends, values) in series]

    async def _has_closed_ranges(self) -> bool:
        """Whether a range includes its first instant, as it does in Prometheus 2 but not in 3."""

        async def ask() -> bytes:
            query = "count_over_time(vector(1)[1m:1m])"
            return await self._get("query", [("query", query), ("time", str(_WHOLE_MINUTE))])

        if self._limits.is_managed:
            raise UnsupportedError("the store does not promise ranges exact to the millisecond")
        if self._closed_ranges is None:
            rows = replies.vector(await self._limiter.run(ask, lambda _: False)) or []
            if (counts := [count for _, count in rows]) not in ([1], [2]):
                raise UnsupportedError("the store does not show where its ranges begin")
            self._closed_ranges = counts == [2]
        return self._closed_ranges

    async def counts(
        self, selector: Selector, by: Sequence[str], span: Span
    ) -> list[tuple[Labels, float]]:
        """Has the backend count the samples in `span`. As with `summaries`, labels may repeat."""
        return await self._queries.read(lambda part: self._count(selector, by, part), span, "count")

    async def _count(
        self, selector: Selector, by: Sequence[str], span: Span
    ) -> list[tuple[Labels, float]]:
        """Runs count_over_time strictly within `span`, whether ranges are left-open or not."""
        period, last = f"[{max(1, span.length - 1)}ms]", (span.end - 1) / SECOND
        query = f"sum by ({label_list(by)}) (count_over_time({selector}{period}))"
        body = await self._get("query", [("query", query), ("time", f"{last:.3f}")])
        return self._rows(body) or []

    async def _has_samples(self, selector: Selector, span: Span) -> bool:
        return bool(await self._count(selector, (), span))

    async def external_labels(self) -> Labels:
        """Returns the backend's external labels, or none if it does not show its configuration."""
        if self._limits.is_managed:
            return {}
        try:
            return replies.external_labels(await self._get("status/config", ()))
        except SourceError:
            return {}

    async def own_metrics(self) -> str:
        """Returns the backend's /metrics, or "" if it does not readily show them."""

        async def ask() -> str:
            with suppress(SourceError):
                async with self.link.request(
                    "GET",
                    "/metrics",
                    headers=self._encoding(bulk=False),
                    timeout=min(self.settings.timeout, _OWN_METRICS_SECONDS),
                ) as response:
                    return (await read_body(response, _OWN_METRICS_BYTES)).decode(errors="replace")
            return ""

        return "" if self._limits.is_managed else await self._limiter.run(ask, lambda _: False)

    async def samples(
        self, selectors: Sequence[Selector], span: Span, *, few: bool = False
    ) -> list[Piece]:
        """Reads the raw samples in `span`. `few` marks a small read, not worth loading Numba."""
        if self.streams and not (few and self.settings.method == "auto"):
            try:
                return await self._streamed(selectors, span)
            except _STREAM_FAILURES as error:
                if self.settings.method != "auto":
                    raise SourceError(
                        f"remote read failed: {error}; try --read-method query"
                    ) from None
                if self.streams:
                    self.streams, self.fallback_reason = False, _why_no_stream(error)
        found = await together(*(self._range(selector, span, few) for selector in selectors))
        return [piece for pieces in found for piece in pieces]

    async def _streamed(self, selectors: Sequence[Selector], span: Span) -> list[Piece]:
        streams, series = self._streams, tuple(selectors)
        if not streams.marker:  # which the last minutes usually give, at little cost
            lately = Span(span.end - LOOKBACK, span.end).within(span)
            await self._reads.read(partial(streams.find_marker, selectors), lately, series)
        return await self._reads.read(partial(streams.read, selectors), span, series)

    async def _range(self, selector: Selector, span: Span, few: bool) -> list[Piece]:
        async def ask(part: Span) -> list[Piece]:
            query = f"{selector}{_range_of(part)}"
            params = [("query", query), ("time", _ceil_seconds(part.end))]
            return self._pieces(await self._get("query", params, bulk=not few), part, few=few)

        series: Hashable = selector.matchers  # a container's metrics are equally dense
        return await self._queries.read(ask, span, series)

    def _encoding(self, *, bulk: bool) -> dict[str, str]:
        """Asks for gzip where it pays. For samples in `bulk`, it costs the backend much CPU."""
        pays = self.link.is_slow if bulk else self.link.is_distant
        return {"Accept-Encoding": "gzip"} if pays or self.settings.compress else {}

    async def _get(
        self, route: str, params: Sequence[tuple[str, str]], *, bulk: bool = False
    ) -> bytes:
        """Calls the query API by GET, as POST by the service proxy needs another RBAC verb."""
        extra = self._extra_params
        try:
            async with self.link.request(
                "GET",
                f"/api/v1/{route}",
                params=[*params, *extra],
                headers=self._encoding(bulk=bulk),
                timeout=self.settings.timeout,
            ) as response:
                body = await read_body(response, MAX_REPLY_BYTES)
                self.answered[route] += 1
                return body
        except HttpError as error:
            if error.status == 403 and (role := self._limits.role):
                advice = f"; the account needs the role {role}"
                error.args, error.detail = (f"{error}{advice}",), error.detail + advice
            # Google's managed service refuses the parameters that it does not know.
            if error.status != 400 or not any(f'"{name}' in error.detail for name, _ in extra):
                raise
        self._keep_to(managed.GOOGLE)
        return await self._get(route, params, bulk=bulk)


def _why_no_stream(error: SourceError) -> str:
    if isinstance(error, HttpError) and retries.classify(error) is retries.ErrorKind.PERMANENT:
        verdict = "is not permitted" if error.status in (401, 403) else "is not offered"
        return f"remote read {verdict} ({error.status})"
    return f"remote read failed: {error}"


def _matching(selectors: Sequence[Selector], span: Span) -> list[tuple[str, str]]:
    """Returns the parameters with which the metadata routes select series."""
    times = ("start", str(max(0, span.start) // SECOND)), ("end", _ceil_seconds(span.end))
    return [*(("match[]", str(selector)) for selector in selectors), *times]


def _range_of(span: Span) -> str:
    """Returns a PromQL range just longer than `span`, as some backends omit its first instant."""
    return f"[{span.length // SECOND + 3}s]"


def _ceil_seconds(time: int) -> str:
    return str(-(-time // SECOND))
