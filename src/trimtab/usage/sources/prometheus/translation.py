"""Reads every scheme's usage series as if cAdvisor had given them, so other code knows one scheme.

Callers select by cAdvisor's metric names and the labels of `Naming.usage`, and get series under
those names, with CPU as a counter of seconds and memory in bytes.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from trimtab.base.grouping import group_by
from trimtab.base.series import Readings
from trimtab.base.tasks import together
from trimtab.base.times import SECOND, Span
from trimtab.usage.profiling.duplicates import SCHEME_LABEL
from trimtab.usage.samples import LONGEST_SCRAPE
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.naming import (
    CADVISOR,
    NOT_EXPORTED,
    ROLES,
    USAGE_METRICS,
    Exporter,
    Naming,
    StoredMetric,
)
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Piece, Selector, whole_series


class SchemeTranslator:
    """Translates selectors to one exporter's names, and that exporter's series back."""

    def __init__(self, naming: Naming, exporter: Exporter) -> None:
        self.exporter = exporter
        self._stored: dict[str, str] = {
            getattr(naming.usage, r): getattr(exporter.names, r) for r in ROLES
        }
        if exporter.run:
            self._stored["id"] = exporter.run
        self._renamed = [(own, usual) for usual, own in self._stored.items() if own != usual]
        self._usual = {metric.name: name for name, metric in exporter.metrics.items()}
        # cAdvisor is always the first exporter, so its series already have the usual names.
        rank = naming.exporters.index(exporter)
        # The value of SCHEME_LABEL on this exporter's series. It is empty if none is added.
        self.mark = "" if exporter.scheme == CADVISOR else f"{rank:02}-{exporter.scheme}"

    def label(self, usual: str) -> str:
        return self._stored.get(usual, usual)

    def matchers(self, usual: Iterable[Matcher]) -> tuple[Matcher, ...]:
        is_exported = self.exporter.names.namespace == NOT_EXPORTED.label
        kept = (each for each in usual if not (is_exported and each == NOT_EXPORTED))
        return tuple(each._replace(label=self.label(each.label)) for each in kept)

    def selectors(self, usual: Iterable[Selector]) -> list[Selector]:
        """Returns the stored selectors, less those of metrics that the exporter does not have."""
        return [
            Selector(metric.name, (*self.matchers(each.matchers), *metric.matchers))
            for each in usual
            if (metric := self.exporter.metrics.get(each.metric))
        ]

    def labels(self, stored: Labels) -> Labels:
        if not self.mark:
            return stored
        labels = {**stored, SCHEME_LABEL: self.mark}
        labels.update([(usual, labels.pop(own)) for own, usual in self._renamed if own in stored])
        if name := self._usual.get(stored.get("__name__", "")):
            labels["__name__"] = name
        return labels

    def pieces(self, stored: list[Piece]) -> list[Piece]:
        if not self.mark:
            return stored
        found: list[Piece] = []
        for name, own in group_by(stored, lambda piece: piece.labels["__name__"]).items():
            metric = self.exporter.metrics[self._usual[name]]
            if metric.scale == 1 and not metric.is_rate:
                found += (Piece(self.labels(each.labels), *each[1:]) for each in own)
                continue
            for parts in group_by(own, lambda piece: frozenset(piece.labels.items())).values():
                decode, size = partial(_converted, parts, metric), sum(p.size for p in parts)
                found.append(Piece(self.labels(parts[0].labels), decode, size))
        return found


def _converted(parts: Sequence[Piece], metric: StoredMetric) -> Readings:
    """Decodes one series to bytes, or to a counter of CPU seconds."""
    times, values = whole_series(parts)[0].readings
    values = values * metric.scale
    if not metric.is_rate:
        return Readings(times, values)
    lengths = np.diff(times, prepend=times[:1])
    # A gauge says nothing of a gap before it, and a counter that falls gives no rate there.
    used = np.where(lengths <= LONGEST_SCRAPE, values.clip(0) * lengths / SECOND, -1)
    return Readings(times, used.cumsum())


def translators(naming: Naming) -> list[SchemeTranslator]:
    return [SchemeTranslator(naming, each) for each in naming.exporters]


class SchemeReader:
    """Asks the backend for usage under each scheme in use. Other metrics are asked for as given."""

    def __init__(self, backend: Backend, naming: Naming) -> None:
        self._backend = backend
        self.translators = translators(naming)

    def _stored(self, usual: Sequence[Selector]) -> list[tuple[SchemeTranslator, list[Selector]]]:
        return [(each, own) for each in self.translators if (own := each.selectors(usual))]

    async def label_sets(self, selectors: Sequence[Selector], span: Span) -> list[Labels]:
        """Lists series as `Backend.label_sets` does, with one request for each exporter."""
        others = [each for each in selectors if each.metric not in USAGE_METRICS]

        async def ask(translator: SchemeTranslator) -> list[Labels]:
            own = translator.selectors(selectors)
            asked = [*own, *others] if translator is self.translators[0] else own
            found = await self._backend.label_sets(asked, span) if asked else []
            names = {each.metric for each in own}
            return [translator.labels(s) if s.get("__name__") in names else s for s in found]

        return [each for own in await together(*map(ask, self.translators)) for each in own]

    async def samples(
        self, selectors: Sequence[Selector], span: Span, *, few: bool = False
    ) -> list[Piece]:
        """Reads samples as `Backend.samples` does."""

        async def ask(translator: SchemeTranslator, own: list[Selector]) -> list[Piece]:
            return translator.pieces(await self._backend.samples(own, span, few=few))

        asked = [ask(*each) for each in self._stored(selectors)]
        if others := [each for each in selectors if each.metric not in USAGE_METRICS]:
            asked.append(self._backend.samples(others, span, few=few))
        return [piece for own in await together(*asked) for piece in own]

    async def counts(
        self, selector: Selector, by: Sequence[str], span: Span
    ) -> list[tuple[Labels, float]]:
        """Counts a usage metric's samples as `Backend.counts` does. Labels may repeat."""

        async def ask(each: SchemeTranslator, own: list[Selector]) -> list[tuple[Labels, float]]:
            rows = await self._backend.counts(own[0], list(map(each.label, by)), span)
            return [(each.labels(labels), count) for labels, count in rows]

        found = await together(*(ask(*each) for each in self._stored([selector])))
        return [row for rows in found for row in rows]

    async def has_samples(self, selector: Selector, span: Span) -> bool:
        """Whether any scheme has samples of a usage metric in `span`."""

        async def ask(own: Selector) -> bool:
            return bool(await self._backend.summaries(lambda r: f"count_over_time({own}{r})", span))

        return any(await together(*(ask(own[0]) for _, own in self._stored([selector]))))
