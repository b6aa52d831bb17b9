"""Decides whether a store that the search found is this cluster's.

Anyone who may create a Service can call it "prometheus", and knows the pods of their own namespace.
So a store must show what only the cluster's monitoring knows: the UIDs, container ids or random
names of pods in other namespaces. It is never told a pod's name before it has.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.base.times import HOUR, SECOND, Span
from trimtab.cluster.client.http import Endpoint, Unreachable, read_body
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.discovery import MONITORING_NAMESPACES
from trimtab.usage.sources.prometheus.live_pods import LivePods, Match, cannot_be_guessed
from trimtab.usage.sources.prometheus.naming import (
    CPU,
    MEMORY,
    POD_OWNER,
    fitting_a_url,
    place_in,
    spellings,
)
from trimtab.usage.sources.prometheus.origins import disagree
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector

_PROBE_SECONDS = 10
_REPLY_BYTES = 32 * 2**20
_NAMESPACES = 4
_SMALL = 30  # pods in a namespace


class Knowledge(NamedTuple):
    """What a store has shown of this cluster."""

    has_usage: bool
    namespaces: Sequence[str]
    time: int


@dataclass(frozen=True)
class Vetting:
    pods: LivePods
    window: Span
    now: int
    label_names: Mapping[str, str]
    names_suffice: bool = False  # in a monitoring namespace, if no series contradicts them

    async def knowledge(self, store: Endpoint, home: str) -> Knowledge | None:
        """Asks a store about our pods, and gives None if it does not know enough of them.

        `home` is the namespace of its Service.
        """
        trusted = home in MONITORING_NAMESPACES
        only_home = self.pods.by_namespace.keys() == {home}
        others = self._witnesses(home)
        if not (others or trusted or only_home):
            return None
        if not self.has_running_pods:
            return Knowledge(True, (), self.now)  # there is no pod to ask it about
        if not trusted:
            return await self._shown(store, others[:_NAMESPACES] or [home], trusted=False)
        others = others or [home]
        for some in (others[:_NAMESPACES], fitting_a_url(others[_NAMESPACES:])):
            if some and (shown := await self._shown(store, some, trusted=True)):
                return shown
        return None

    async def _shown(
        self, store: Endpoint, namespaces: Sequence[str], *, trusted: bool
    ) -> Knowledge | None:
        """Looks at the window's end, then at the present, then at all the time between."""
        end, latest = self.window.end, max(self.now, self.window.end)
        spans = (
            Span(end - HOUR, end),
            Span(latest - HOUR, latest),
            Span(self.window.start, latest),
        )
        shown = None
        for span in dict.fromkeys(spans):
            series = await self._series(store, namespaces, span)
            known = self._known(series, by_node=trusted)
            if not _is_enough(known, namespaces, self._named(series), trusted=trusted):
                await self.pods.look_up(self._named(series).items())
                known = self._known(series, by_node=trusted)
            if _is_enough(known, namespaces, self._named(series), trusted=trusted):
                has_usage = any(labels.get("__name__") == MEMORY for labels in series)
                shown = Knowledge(has_usage, sorted(known), span.end)
                if has_usage:
                    break
        return shown

    @property
    def has_running_pods(self) -> bool:
        return bool(self._witnesses(""))

    async def agree(self, one: Endpoint, other: Endpoint, shown: Knowledge) -> bool:
        """Whether two stores tell the same story, as a Prometheus and the Thanos above it do."""
        for metric, query in ((CPU, "rate({}[1h])"), (MEMORY, "avg_over_time({}[1h])")):
            selectors = self._selectors(metric, shown.namespaces)
            whole = " or ".join(query.format(selector) for selector in selectors)
            ours, theirs = [await self._usage(each, whole, shown.time) for each in (one, other)]
            shared = ours.keys() & theirs.keys()
            if not shared or any(disagree(ours[key], theirs[key]) for key in shared):
                return False
        return True

    def _witnesses(self, home: str) -> list[str]:
        """The namespaces to ask about, except `home`: small ones first, then by the oldest pod."""
        ranked = sorted(
            (len(pods) if len(pods) > _SMALL else 0, min(since), name)
            for name, pods in self.pods.by_namespace.items()
            if name != home and (since := [p.running_since for p in pods.values() if p.active])
        )
        return [name for *_, name in ranked]

    def _selectors(self, metric: str, namespaces: Sequence[str]) -> list[Selector]:
        labels = spellings("namespace", self.label_names)
        return [Selector(metric, (Matcher.any_of(label, namespaces),)) for label in labels]

    async def _series(self, store: Endpoint, namespaces: Sequence[str], span: Span) -> list[Labels]:
        selectors = [s for m in (MEMORY, POD_OWNER) for s in self._selectors(m, namespaces)]
        params = [("match[]", str(selector)) for selector in selectors]
        params += [("start", str(max(0, span.start) // SECOND)), ("end", str(span.end // SECOND))]
        series = replies.label_sets(await probe(store, "series", params))
        return [each for each in series if place_in(each, self.label_names)[0] in namespaces]

    def _known(self, series: Sequence[Labels], *, by_node: bool) -> set[str]:
        """The namespaces of which the series show a pod."""
        known, named, contradicted = set(), set(), False
        for labels in series:
            namespace, pod, _ = place_in(labels, self.label_names)
            match = self.pods.match(namespace, pod, labels)
            if cannot_be_guessed(pod, match) or (match is Match.SAME_NODE and by_node):
                known.add(namespace)
            elif match is Match.SAME_NAME:
                named.add(namespace)
            contradicted |= match in (Match.OTHER_UID, Match.OTHER_NODE)
        return known | named if by_node and self.names_suffice and not contradicted else known

    def _named(self, series: Sequence[Labels]) -> dict[str, str]:
        """By namespace, one live pod whose name the series have."""
        named = (place_in(labels, self.label_names)[:2] for labels in series)
        return dict(key for key in named if self.pods.get(*key))

    async def _usage(self, store: Endpoint, query: str, time: int) -> dict[object, float]:
        params = [("query", query), ("time", str(time // SECOND))]
        found: dict[object, float] = {}
        for labels, value in replies.vector(await probe(store, "query", params)) or ():
            place = place_in(labels, self.label_names)
            match = self.pods.match(*place[:2], labels)
            if place[2] and match not in (Match.NO_SUCH_POD, Match.OTHER_UID, Match.OTHER_NODE):
                found[place] = max(value, found.get(place, 0))
        return found


def _is_enough(
    known: set[str], asked: Sequence[str], named: Mapping[str, str], *, trusted: bool
) -> bool:
    """A Service's owner may have several namespaces, so one proves little of an untrusted store."""
    return bool(known) and (trusted or (2 * len(known) >= len(asked) and named.keys() <= known))


async def probe(store: Endpoint, route: str, params: Sequence[tuple[str, str]]) -> bytes:
    """One attempt, with a short wait, since what answers may be no store at all."""
    path = f"/api/v1/{route}"
    try:
        async with (
            asyncio.timeout(3 * _PROBE_SECONDS),  # a reply that trickles in is never silent
            store.request("GET", path, params=params, timeout=_PROBE_SECONDS) as response,
        ):
            return await read_body(response, _REPLY_BYTES)
    except TimeoutError:
        raise Unreachable("its reply takes too long", timed_out=True) from None
