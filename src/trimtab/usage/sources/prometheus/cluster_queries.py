"""Queries the backend to learn whether series come from another cluster. Most scans ask once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, product, zip_longest

from trimtab.base.series import Scraped
from trimtab.base.tasks import together
from trimtab.base.times import MINUTE, Span
from trimtab.usage.sources.prometheus import matching
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.live_pods import NODE_LABELS, LivePods, Match
from trimtab.usage.sources.prometheus.matching import LabelGroup, PodSeries, target_of
from trimtab.usage.sources.prometheus.naming import CPU, MEMORY, POD_OWNER, Naming
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, whole_series
from trimtab.usage.sources.prometheus.translation import SchemeReader

COMPARED_PODS = 4
# A deleted pod's series can go on for five minutes, and clocks differ.
STALENESS = 10 * MINUTE
CONTRADICTIONS = (Match.OTHER_UID, Match.OTHER_NODE)
_OURS = (Match.SAME_ID, Match.SAME_NODE)


@dataclass(frozen=True)
class ClusterQueries:
    """Looks for conflicts: series that have a live pod's name, but describe another pod."""

    backend: Backend
    naming: Naming
    pods: LivePods
    window: Span

    @property
    def _schemes(self) -> SchemeReader:
        return SchemeReader(self.backend, self.naming)

    async def series(self, namespaces: Sequence[str]) -> tuple[list[Labels], list[Labels]]:
        """Lists the labels of the window's working set series, and of its pod owner series."""
        if not namespaces:
            return [], []
        usage, state, cluster = self.naming.usage, self.naming.state, self.naming.cluster
        selectors = [self._selector(MEMORY, Matcher.any_of(usage.namespace, namespaces))]
        if state.found:
            scope = Matcher.any_of(state.namespace, namespaces)
            selectors.append(Selector(POD_OWNER, (scope, *cluster)))
        found = await self._schemes.label_sets(selectors, self.window)
        return (
            [labels for labels in found if labels.get("__name__") == MEMORY],
            [labels for labels in found if labels.get("__name__") == POD_OWNER],
        )

    async def running_conflict(self, usage: Sequence[PodSeries]) -> PodSeries | None:
        """Returns a series of another UID or node with samples while the live pod ran, or None.

        A series that stopped before then is only the earlier pod of a StatefulSet.
        """

        async def ran(series: PodSeries) -> bool:
            pod = self.pods.get(series.namespace, series.pod)
            if not (pod and pod.active and pod.running_since + STALENESS < self.window.end):
                return False
            span = Span(max(self.window.start, pod.running_since + STALENESS), self.window.end)
            return await self.has_samples(span, *self._exactly(series))

        # A series from one of our own scrapers and nodes is one of our pods, whenever it ran.
        ours = {
            target_of(each.labels, with_node=True)
            for each in usage
            if each.match is Match.SAME_ID and each.labels.keys() & NODE_LABELS
        }
        by_target = defaultdict(list)
        for each in usage:
            if each.match in CONTRADICTIONS and target_of(each.labels, with_node=True) not in ours:
                by_target[target_of(each.labels)].append(each)
        # Round-robin over the scrapers, so that our own earlier pods do not displace the rest.
        interleaved = chain.from_iterable(zip_longest(*by_target.values()))
        conflicts = [each for each in interleaved if each][: 2 * COMPARED_PODS]
        running = await together(*map(ran, conflicts))
        return next((each for each, runs in zip(conflicts, running, strict=True) if runs), None)

    async def overlapping_conflict(self, usage: Sequence[PodSeries]) -> PodSeries | None:
        """Finds a conflict by comparing its samples with those of the live pod's own series.

        This is for the cases that `running_conflict` cannot decide: the pod is too new to date
        anything by, or the series has neither a UID nor a node.
        """
        ours = {each[:3] for each in usage if each.match in _OURS}
        suspects = [
            each
            for each in usage
            if each[:3] in ours and each.match not in _OURS
            if (pod := self.pods.get(*each[:2]))
            if each.match not in CONTRADICTIONS or pod.running_since + STALENESS >= self.window.end
        ]
        alike: dict[tuple[object, ...], tuple[list[Scraped], list[Scraped]]] = {}
        for each in await self._read((CPU, MEMORY), {each[:2] for each in suspects}):
            subject = self.naming.usage.subject_of(each.labels)
            own, others = alike.setdefault((subject, each.labels.get("__name__")), ([], []))
            match = self.pods.match(*subject[:2], each.labels)
            (own if match in _OURS else others).append(each)
        for one, other in chain.from_iterable(product(*pair) for pair in alike.values()):
            if matching.are_different(one, other, 3 * STALENESS):
                # Remote read adds external labels, which a listed series does not have.
                labels = {**other.labels, "__name__": MEMORY}.items()
                if conflict := next((s for s in suspects if s.labels.items() <= labels), None):
                    return conflict
        return None

    async def differ(self, label: str, one: LabelGroup, other: LabelGroup) -> bool | None:
        """Whether the groups' same-named containers differ. None if they never ran together."""
        shared = {each[:2] for each in one.usage} & {each[:2] for each in other.usage}
        series = await self._read((CPU, MEMORY), shared)
        names, least = self.naming.usage, min(STALENESS, self.window.length // 4)
        ours, theirs = (
            [each for each in series if each.labels.get(label, "") in group.values]
            for group in (one, other)
        )
        verdicts = {
            matching.are_different(a, b, least)
            for a, b in product(ours, theirs)
            if a.labels.get("__name__") == b.labels.get("__name__")
            and names.subject_of(a.labels) == names.subject_of(b.labels)
        } - {None}
        return any(verdicts) if verdicts else None

    async def ran_beside(self, label: str, ours: LabelGroup, other: LabelGroup) -> bool:
        """Whether the other group's pods ran while ours did, so it is not just ours relabelled."""
        theirs = Matcher.any_of(label, sorted(other.values))
        scope = Matcher.any_of(self.naming.usage.namespace, sorted({s[0] for s in other.usage}))
        end = self.window.end
        if await self.has_samples(Span(end - STALENESS, end), theirs, scope):
            last = end
        else:
            series = await self._read((MEMORY,), {each[:2] for each in other.usage}, theirs)
            last = max((int(each.readings.times[-1]) for each in series), default=0)
        moment = last - 3 * STALENESS
        pods = (self.pods.get(*s[:2]) for s in ours.usage if matching.proof_of([s]))
        if not last or any(pod and pod.running_since < moment for pod in pods):
            return bool(last)
        scope = Matcher.any_of(self.naming.usage.namespace, sorted({s[0] for s in ours.usage}))
        own = Matcher.any_of(label, sorted(ours.values))
        return await self.has_samples(Span(moment - STALENESS, moment), own, scope)

    async def ran_in_same_period(self, label: str, one: LabelGroup, other: LabelGroup) -> bool:
        """Whether the groups share at least two quarters of the window, unlike a relabelling."""
        start, quarter = self.window.start, self.window.length // 4

        async def ran(group: LabelGroup, at: int) -> bool:
            namespaces = sorted({each.namespace for each in group.usage})
            return await self.has_samples(
                Span(start + at * quarter + STALENESS, start + (at + 1) * quarter),
                Matcher.any_of(label, sorted(group.values)),
                Matcher.any_of(self.naming.usage.namespace, namespaces),
            )

        if quarter <= STALENESS:
            return False
        return sum([await ran(one, at) and await ran(other, at) for at in range(4)]) > 1

    async def has_samples(self, span: Span, *matchers: Matcher) -> bool:
        """Whether any matching container ran in this span.

        A list of series would not do, since VictoriaMetrics rounds its range to whole days.
        """
        return await self._schemes.has_samples(self._selector(MEMORY, *matchers), span)

    def _exactly(self, series: PodSeries) -> list[Matcher]:
        """Returns the matchers that select the pod of this series, and no other of its name."""
        names = self.naming.usage
        labels = (
            names.namespace,
            names.pod,
            "id",
            "uid",
            "k8s_pod_uid",
            "k8s.pod.uid",
            *NODE_LABELS,
        )
        return [Matcher(k, "=", series.labels[k]) for k in labels if k in series.labels]

    async def _read(
        self, metrics: Sequence[str], pods: Iterable[tuple[str, str]], *matchers: Matcher
    ) -> list[Scraped]:
        """Reads the samples of a few of these pods, and prefers the live ones."""
        names = self.naming.usage
        few = sorted(pods, key=lambda pod: (not self.pods.get(*pod), pod))[:COMPARED_PODS]
        selectors = [
            self._selector(
                metric, Matcher(names.namespace, "=", at), Matcher(names.pod, "=", pod), *matchers
            )
            for metric, (at, pod) in product(metrics, few)
        ]
        pieces = await self._schemes.samples(selectors, self.window, few=True) if few else []
        series = whole_series(pieces)
        return [
            s for s in series if len(s.readings.times) and s.labels.get("cpu", "total") == "total"
        ]

    def _selector(self, metric: str, *matchers: Matcher) -> Selector:
        containers = self.naming.usage.only_containers
        return Selector(metric, (*matchers, *containers, *self.naming.cluster))
