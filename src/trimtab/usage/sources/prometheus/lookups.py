"""The requests that settle whether series are of another cluster. Most scans need only one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, product, zip_longest

from trimtab.base.series import Scraped
from trimtab.base.tasks import together
from trimtab.base.times import MINUTE, Span
from trimtab.usage.sources.prometheus import origins
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.live_pods import NODE_LABELS, LivePods, Match
from trimtab.usage.sources.prometheus.naming import CPU, MEMORY, POD_OWNER, Naming
from trimtab.usage.sources.prometheus.origins import Group, Series, origin_of
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, whole_series

COMPARED_PODS = 4
# A deleted pod's series can go on for five minutes, and clocks differ.
LINGERING = 10 * MINUTE
CONTRADICTIONS = (Match.OTHER_UID, Match.OTHER_NODE)
_OURS = (Match.SAME_ID, Match.SAME_NODE)


class Lookups:
    """A twin is a series that has a live pod's name, but describes another pod."""

    def __init__(self, store: Prometheus, naming: Naming, pods: LivePods, window: Span) -> None:
        self._store = store
        self._naming = naming
        self._pods = pods
        self._window = window

    async def series(self, namespaces: Sequence[str]) -> tuple[list[Labels], list[Labels]]:
        """The labels of the whole window's series of memory, and of pods' owners."""
        if not namespaces:
            return [], []
        usage, state, cluster = self._naming.usage, self._naming.state, self._naming.cluster
        selectors = [self._selector(MEMORY, Matcher.any_of(usage.namespace, namespaces))]
        if state.found:
            scope = Matcher.any_of(state.namespace, namespaces)
            selectors.append(Selector(POD_OWNER, (scope, *cluster)))
        found = await self._store.label_sets(selectors, self._window)
        return (
            [labels for labels in found if labels.get("__name__") == MEMORY],
            [labels for labels in found if labels.get("__name__") == POD_OWNER],
        )

    async def running_twin(self, usage: Sequence[Series]) -> Series | None:
        """A pod with a live pod's name but another UID or node, which ran while the live one did.

        One that stopped before is only the earlier pod of a StatefulSet.
        """

        async def ran(series: Series) -> bool:
            pod = self._pods.get(series.namespace, series.pod)
            if not (pod and pod.active and pod.running_since + LINGERING < self._window.end):
                return False
            span = Span(max(self._window.start, pod.running_since + LINGERING), self._window.end)
            return await self.has_samples(span, *self._exactly(series))

        # A twin from a scraper and node of our own is one of our pods, whenever it ran.
        ours = {
            origin_of(each.labels, with_node=True)
            for each in usage
            if each.match is Match.SAME_ID and each.labels.keys() & NODE_LABELS
        }
        by_origin = defaultdict(list)
        for each in usage:
            if each.match in CONTRADICTIONS and origin_of(each.labels, with_node=True) not in ours:
                by_origin[origin_of(each.labels)].append(each)
        # The scrapers take turns, so that our own earlier pods do not crowd out the rest.
        in_turn = chain.from_iterable(zip_longest(*by_origin.values()))
        twins = [each for each in in_turn if each][: 2 * COMPARED_PODS]
        running = await together(*map(ran, twins))
        return next((each for each, runs in zip(twins, running, strict=True) if runs), None)

    async def overlapping_twin(self, usage: Sequence[Series]) -> Series | None:
        """A series that ran at the same time as a live pod's own, and measures another container.

        This compares their samples, for the cases that `running_twin` cannot decide: the pod is
        too new to date anything by, or the series has neither a UID nor a node.
        """
        ours = {each[:3] for each in usage if each.match in _OURS}
        suspects = [
            each
            for each in usage
            if each[:3] in ours and each.match not in _OURS
            if (pod := self._pods.get(*each[:2]))
            if each.match not in CONTRADICTIONS or pod.running_since + LINGERING >= self._window.end
        ]
        alike: dict[tuple[object, ...], tuple[list[Scraped], list[Scraped]]] = {}
        for each in await self._read((CPU, MEMORY), {each[:2] for each in suspects}):
            place = self._naming.usage.place_of(each.labels)
            own, others = alike.setdefault((place, each.labels.get("__name__")), ([], []))
            match = self._pods.match(*place[:2], each.labels)
            (own if match in _OURS else others).append(each)
        for one, other in chain.from_iterable(product(*pair) for pair in alike.values()):
            if origins.are_different(one, other, 3 * LINGERING):
                # Remote read adds external labels, which a listed series does not have.
                labels = {**other.labels, "__name__": MEMORY}.items()
                if twin := next((s for s in suspects if s.labels.items() <= labels), None):
                    return twin
        return None

    async def differ(self, label: str, one: Group, other: Group) -> bool | None:
        """Whether containers of the same names differ. None if none ran at the same time."""
        shared = {each[:2] for each in one.usage} & {each[:2] for each in other.usage}
        series = await self._read((CPU, MEMORY), shared)
        names, least = self._naming.usage, min(LINGERING, self._window.length // 4)
        ours, theirs = (
            [each for each in series if each.labels.get(label, "") in group.values]
            for group in (one, other)
        )
        verdicts = {
            origins.are_different(a, b, least)
            for a, b in product(ours, theirs)
            if a.labels.get("__name__") == b.labels.get("__name__")
            and names.place_of(a.labels) == names.place_of(b.labels)
        } - {None}
        return any(verdicts) if verdicts else None

    async def ran_beside(self, label: str, ours: Group, other: Group) -> bool:
        """Whether the other group's pods ran while ours did, which a mere relabelling rules out."""
        theirs = Matcher.any_of(label, sorted(other.values))
        scope = Matcher.any_of(self._naming.usage.namespace, sorted({s[0] for s in other.usage}))
        end = self._window.end
        if await self.has_samples(Span(end - LINGERING, end), theirs, scope):
            last = end
        else:
            series = await self._read((MEMORY,), {each[:2] for each in other.usage}, theirs)
            last = max((int(each.readings.times[-1]) for each in series), default=0)
        moment = last - 3 * LINGERING
        pods = (self._pods.get(*s[:2]) for s in ours.usage if origins.proof_of([s]))
        if not last or any(pod and pod.running_since < moment for pod in pods):
            return bool(last)
        scope = Matcher.any_of(self._naming.usage.namespace, sorted({s[0] for s in ours.usage}))
        own = Matcher.any_of(label, sorted(ours.values))
        return await self.has_samples(Span(moment - LINGERING, moment), own, scope)

    async def ran_in_same_period(self, label: str, one: Group, other: Group) -> bool:
        """Whether both ran in two quarters of the window. A relabelling falls within one."""
        start, quarter = self._window.start, self._window.length // 4

        async def ran(group: Group, at: int) -> bool:
            namespaces = sorted({each.namespace for each in group.usage})
            return await self.has_samples(
                Span(start + at * quarter + LINGERING, start + (at + 1) * quarter),
                Matcher.any_of(label, sorted(group.values)),
                Matcher.any_of(self._naming.usage.namespace, namespaces),
            )

        if quarter <= LINGERING:
            return False
        return sum([await ran(one, at) and await ran(other, at) for at in range(4)]) > 1

    async def has_samples(self, span: Span, *matchers: Matcher) -> bool:
        """Whether any matching container ran in this span.

        A list of series would not do, since VictoriaMetrics rounds its range to whole days.
        """
        selector = self._selector(MEMORY, *matchers)
        return bool(await self._store.summaries(lambda r: f"count_over_time({selector}{r})", span))

    def _exactly(self, series: Series) -> list[Matcher]:
        names = self._naming.usage
        labels = (names.namespace, names.pod, "id", "uid", "k8s_pod_uid", *NODE_LABELS)
        return [Matcher(k, "=", series.labels[k]) for k in labels if k in series.labels]

    async def _read(
        self, metrics: Sequence[str], pods: Iterable[tuple[str, str]], *matchers: Matcher
    ) -> list[Scraped]:
        """Reads the samples of a few of these pods, and prefers the live ones."""
        names = self._naming.usage
        few = sorted(pods, key=lambda pod: (not self._pods.get(*pod), pod))[:COMPARED_PODS]
        selectors = [
            self._selector(
                metric, Matcher(names.namespace, "=", at), Matcher(names.pod, "=", pod), *matchers
            )
            for metric, (at, pod) in product(metrics, few)
        ]
        pieces = await self._store.samples(selectors, self._window, few=True) if few else []
        series = whole_series(pieces)
        return [
            s for s in series if len(s.readings.times) and s.labels.get("cpu", "total") == "total"
        ]

    def _selector(self, metric: str, *matchers: Matcher) -> Selector:
        containers = (Matcher(self._naming.usage.container, "!=", name) for name in ("", "POD"))
        return Selector(metric, (*matchers, *containers, *self._naming.cluster))
