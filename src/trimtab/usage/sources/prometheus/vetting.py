"""Checks that a metrics backend which the search found is this cluster's."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.base.times import HOUR, SECOND, Span
from trimtab.cluster.client.http import Endpoint, Unreachable, read_body
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.discovery import MONITORING_NAMESPACES
from trimtab.usage.sources.prometheus.live_pods import LivePods, Match, cannot_be_guessed
from trimtab.usage.sources.prometheus.matching import disagree
from trimtab.usage.sources.prometheus.naming import (
    CPU,
    MEMORY,
    POD_OWNER,
    fitting_a_url,
    guess_subject,
    spellings,
)
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector

_PROBE_SECONDS = 10
_REPLY_BYTES = 32 * 2**20
_NAMESPACES_ASKED = 4
_SMALL_NAMESPACE = 30  # pods in a namespace


class KnownPods(NamedTuple):
    """The namespaces whose pods a backend has shown that it knows, and the time asked about."""

    has_usage: bool
    namespaces: Sequence[str]
    time: int


@dataclass(frozen=True)
class Vetting:
    """Checks that a backend which the search found knows this cluster's pods."""

    pods: LivePods
    window: Span
    now: int
    label_names: Mapping[str, str]
    names_suffice: bool = False  # accepts bare pod names from a monitoring namespace's backend

    async def verify(self, endpoint: Endpoint, home: str) -> KnownPods | None:
        """Asks a backend about our pods, and returns None if it does not know enough of them.

        `home` is the namespace of its Service.
        """
        trusted = home in MONITORING_NAMESPACES
        only_home = self.pods.by_namespace.keys() == {home}
        others = self._namespaces_to_ask(home)
        if not (others or trusted or only_home):
            return None
        if not self.has_running_pods:
            return KnownPods(True, (), self.now)  # there is no pod to ask it about
        if not trusted:
            return await self._find_pods(
                endpoint, others[:_NAMESPACES_ASKED] or [home], trusted=False
            )
        others = others or [home]
        for some in (others[:_NAMESPACES_ASKED], fitting_a_url(others[_NAMESPACES_ASKED:])):
            if some and (found_pods := await self._find_pods(endpoint, some, trusted=True)):
                return found_pods
        return None

    async def _find_pods(
        self, endpoint: Endpoint, namespaces: Sequence[str], *, trusted: bool
    ) -> KnownPods | None:
        """Looks for our pods at the window's end, then at the present, then in all that time."""
        end, latest = self.window.end, max(self.now, self.window.end)
        spans = (
            Span(end - HOUR, end),
            Span(latest - HOUR, latest),
            Span(self.window.start, latest),
        )
        found_pods = None
        for span in dict.fromkeys(spans):
            series = await self._series(endpoint, namespaces, span)
            known = self._known(series, by_node=trusted)
            if not _is_enough(known, namespaces, self._named(series), trusted=trusted):
                await self.pods.look_up(self._named(series).items())
                known = self._known(series, by_node=trusted)
            if _is_enough(known, namespaces, self._named(series), trusted=trusted):
                has_usage = any(labels.get("__name__") == MEMORY for labels in series)
                found_pods = KnownPods(has_usage, sorted(known), span.end)
                if has_usage:
                    break
        return found_pods

    @property
    def has_running_pods(self) -> bool:
        return bool(self._namespaces_to_ask(""))

    async def agree(self, one: Endpoint, other: Endpoint, found_pods: KnownPods) -> bool:
        """Whether two backends report the same usage, as a Prometheus and its Thanos do."""
        for metric, query in ((CPU, "rate({}[1h])"), (MEMORY, "avg_over_time({}[1h])")):
            selectors = self._selectors(metric, found_pods.namespaces)
            whole = " or ".join(query.format(selector) for selector in selectors)
            ours, theirs = [
                await self._usage(each, whole, found_pods.time) for each in (one, other)
            ]
            shared = ours.keys() & theirs.keys()
            if not shared or any(disagree(ours[key], theirs[key]) for key in shared):
                return False
        return True

    def _namespaces_to_ask(self, home: str) -> list[str]:
        """Returns the namespaces to ask about: small ones first, then by their oldest pod."""
        ranked = sorted(
            (len(pods) if len(pods) > _SMALL_NAMESPACE else 0, min(since), name)
            for name, pods in self.pods.by_namespace.items()
            if name != home and (since := [p.running_since for p in pods.values() if p.active])
        )
        return [name for *_, name in ranked]

    def _selectors(self, metric: str, namespaces: Sequence[str]) -> list[Selector]:
        labels = spellings("namespace", self.label_names)
        return [Selector(metric, (Matcher.any_of(label, namespaces),)) for label in labels]

    async def _series(
        self, endpoint: Endpoint, namespaces: Sequence[str], span: Span
    ) -> list[Labels]:
        selectors = [s for m in (MEMORY, POD_OWNER) for s in self._selectors(m, namespaces)]
        params = [("match[]", str(selector)) for selector in selectors]
        params += [("start", str(max(0, span.start) // SECOND)), ("end", str(span.end // SECOND))]
        series = replies.label_sets(await probe(endpoint, "series", params))
        return [each for each in series if guess_subject(each, self.label_names)[0] in namespaces]

    def _known(self, series: Sequence[Labels], *, by_node: bool) -> set[str]:
        """Returns the namespaces in which the series prove that they know a pod."""
        known, named, contradicted = set(), set(), False
        for labels in series:
            namespace, pod, _ = guess_subject(labels, self.label_names)
            match = self.pods.match(namespace, pod, labels)
            if cannot_be_guessed(pod, match) or (match is Match.SAME_NODE and by_node):
                known.add(namespace)
            elif match is Match.SAME_NAME:
                named.add(namespace)
            contradicted |= match in (Match.OTHER_UID, Match.OTHER_NODE)
        return known | named if by_node and self.names_suffice and not contradicted else known

    def _named(self, series: Sequence[Labels]) -> dict[str, str]:
        """Returns, for each namespace, one live pod whose name is in the series."""
        named = (guess_subject(labels, self.label_names)[:2] for labels in series)
        return dict(key for key in named if self.pods.get(*key))

    async def _usage(self, endpoint: Endpoint, query: str, time: int) -> dict[object, float]:
        params = [("query", query), ("time", str(time // SECOND))]
        found: dict[object, float] = {}
        for labels, value in replies.vector(await probe(endpoint, "query", params)) or ():
            names = guess_subject(labels, self.label_names)
            match = self.pods.match(*names[:2], labels)
            if names[2] and match not in (Match.NO_SUCH_POD, Match.OTHER_UID, Match.OTHER_NODE):
                found[names] = max(value, found.get(names, 0))
        return found


def _is_enough(
    known: set[str], asked: Sequence[str], named: Mapping[str, str], *, trusted: bool
) -> bool:
    """Whether enough namespaces are known. An untrusted Service's owner may have several."""
    return bool(known) and (trusted or (2 * len(known) >= len(asked) and named.keys() <= known))


async def probe(endpoint: Endpoint, route: str, params: Sequence[tuple[str, str]]) -> bytes:
    """Sends one request with a short timeout, since what answers may be no backend at all."""
    path = f"/api/v1/{route}"
    try:
        async with (
            asyncio.timeout(3 * _PROBE_SECONDS),  # a reply that trickles in is never silent
            endpoint.request("GET", path, params=params, timeout=_PROBE_SECONDS) as response,
        ):
            return await read_body(response, _REPLY_BYTES)
    except TimeoutError:
        raise Unreachable("its reply takes too long", timed_out=True) from None
