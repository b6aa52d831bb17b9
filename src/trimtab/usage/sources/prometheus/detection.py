"""Finds out which naming schemes a backend has this cluster's series under, and their labels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trimtab.base.errors import InputError, SourceError
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, Span
from trimtab.cluster.client.failures import one_line
from trimtab.usage.profiling.symptoms import CONTEXT
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.naming import (
    CADVISOR,
    MEMORY,
    NOT_EXPORTED,
    POD_OWNER,
    ROLES,
    Exporter,
    LabelNames,
    Naming,
    ReceiverNames,
    fitting_a_url,
    guess_subject,
    quoted_list,
)
from trimtab.usage.sources.prometheus.schemes import (
    CADVISOR_SCHEME,
    OTEL_LABELS,
    SCHEMES,
    NamingScheme,
    otel_names,
)
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, needs_quotes
from trimtab.usage.sources.prometheus.translation import SchemeTranslator

_STATE_ROLES = ("namespace", "pod")
_EXPORTED = frozenset({"exported_namespace", "exported_pod"})
# kube-state-metrics has these, and the exporters that repeat some of its series do not.
_ONLY_STATE_METRICS = (
    *("kube_pod_info", "kube_replicaset_owner", "kube_job_owner"),
    "kube_pod_container_status_last_terminated_reason",
)
_RECEIVER = NamingScheme("k8s_cluster", {}, OTEL_LABELS)
_RECEIVER_RESTARTS = tuple(dict.fromkeys(otel_names("k8s.container.restarts")))
_RECEIVER_LIMITS = otel_names("k8s.container.memory_limit", "_bytes")


async def detect_naming(
    backend: Backend,
    namespaces: Sequence[str],
    window: Span,
    *,
    schemes: Sequence[NamingScheme],
    chosen: Mapping[str, str],
    cluster: tuple[Matcher, ...],
    optional: Collection[str] = (),
) -> Naming:
    """Detects the backend's names. `namespaces` go busiest first; `chosen` is the user's labels.

    The request that shows the schemes also shows which of the `optional` metrics exist.
    """
    sampler = _Sampler(backend, namespaces, window, chosen)
    stored = await sampler.metric_names(schemes, optional, cluster)
    candidates = _candidates(schemes, stored)

    async def sample(matchers: tuple[Matcher, ...]) -> list[list[Labels]]:
        usage = (sampler.sample(metric, scheme, matchers) for scheme, metric in candidates)
        return await together(*usage, sampler.sample(POD_OWNER, CADVISOR_SCHEME, matchers))

    *usage, state = await sample(cluster)
    if cluster and not any(usage):
        if blanked := _as_stored(cluster, await backend.external_labels()):
            cluster = blanked
            *usage, state = await sample(cluster)
        if not any(usage) and (others := [s for own in (await sample(()))[:-1] for s in own]):
            raise _no_such_cluster(cluster, others)
    if any(labels.keys() & _EXPORTED for labels in state):
        exclusive = await _only_state_metrics(backend, namespaces, window, cluster)
        if any(not labels.keys() & _EXPORTED for labels in exclusive):
            state = state + await sampler.sample(
                POD_OWNER, CADVISOR_SCHEME, (*cluster, NOT_EXPORTED)
            )
        state = _without_repeats(state, namespaces, chosen, exclusive)
    state_names = _names(state, CADVISOR_SCHEME, chosen, _STATE_ROLES)
    receiver = None if state_names.found else await sampler.receiver(stored, cluster)

    found, problems = await sampler.exporters(candidates, usage, stored, cluster)
    if not found:
        problems += (
            f"The store has neither {each.cpu} nor {each.memory}, of the scheme {each.name[:80]!r}."
            for each in schemes
            if each not in SCHEMES and stored.isdisjoint((each.cpu, each.memory))
        )
    exporters = _kept_apart(found) or (Exporter(CADVISOR, CADVISOR_SCHEME.metrics, LabelNames()),)
    if NOT_EXPORTED.label not in (exporters[0].names.namespace, state_names.namespace):
        # Repeated series would pass for those of the pod that repeats them.
        cluster = (*cluster, NOT_EXPORTED)
    naming = Naming(exporters, state_names, receiver, cluster)
    examined = [
        labels
        for exporter, (_, series) in zip(exporters, found, strict=False)
        for labels in map(SchemeTranslator(naming, exporter).labels, series)
    ]
    kept = frozenset(optional).intersection(stored)
    return replace(naming, sample=examined, optional_metrics=kept, problems=tuple(problems))


def _candidates(
    schemes: Sequence[NamingScheme], stored: Collection[str]
) -> list[tuple[NamingScheme, str]]:
    """Returns the schemes that these metrics suggest, each with a metric that only it has."""
    likely = [each for each in schemes if each.cpu in stored and each.unless.isdisjoint(stored)]
    # Two spellings of OpenTelemetry's gauge of CPU differ only in their memory metric.
    likely = [
        each
        for each in likely
        if each.memory in stored
        or not any(o.cpu == each.cpu and o.memory in stored for o in likely)
    ]
    for each in schemes:
        if each.memory in stored and all(each.memory != other.memory for other in likely):
            likely.append(each)
    ordered = sorted(likely, key=schemes.index) or [CADVISOR_SCHEME]
    memories = [each.memory for each in ordered]
    return [(s, s.cpu if memories.count(s.memory) > 1 else s.memory) for s in ordered]


def _kept_apart(found: Sequence[tuple[Exporter, list[Labels]]]) -> tuple[Exporter, ...]:
    """Has each exporter select only its own series of a memory metric whose name others share.

    OpenTelemetry's working set can have cAdvisor's name. If the collector is scraped, its series
    also have the collector's `pod`, and would pass for cAdvisor's series of that pod.
    """
    seen = [{label for labels in series for label in labels} for _, series in found]
    exporters = []
    for at, (exporter, _) in enumerate(found):
        metrics = dict(exporter.metrics)
        memory = metrics[MEMORY]
        for index, (other, _) in enumerate(found):
            theirs = other.metrics[MEMORY]
            if index < at and (theirs, other.names) == (memory, exporter.names):
                # The earlier exporter's selector reads the series of both.
                metrics.pop(MEMORY, None)
            elif MEMORY in metrics and theirs.name == memory.name and other.names != exporter.names:
                only_theirs = ({other.names.pod, "id"} - {"pod"}) & (seen[index] - seen[at])
                without = (Matcher(label, "=", "") for label in sorted(only_theirs))
                metrics[MEMORY] = memory._replace(matchers=(*metrics[MEMORY].matchers, *without))
        exporters.append(exporter._replace(metrics=metrics))
    return tuple(exporters)


class _Sampler:
    """Lists a few series of each metric, to learn their labels from."""

    def __init__(
        self, backend: Backend, namespaces: Sequence[str], window: Span, chosen: Mapping[str, str]
    ) -> None:
        self._backend = backend
        self._namespaces = namespaces
        self._window = window
        self._lately = Span(max(window.start, window.end - HOUR), window.end)
        self._chosen = chosen
        self._listed: dict[tuple[frozenset[Selector], Span], list[Labels]] = {}

    async def metric_names(
        self,
        schemes: Sequence[NamingScheme],
        optional: Collection[str],
        cluster: tuple[Matcher, ...],
    ) -> set[str]:
        """Returns which of the schemes' metrics and the optional ones the backend may have."""
        usage = {name for each in schemes for name in (each.cpu, each.memory)}
        wanted = usage.union(optional, _RECEIVER_RESTARTS, _RECEIVER_LIMITS)
        around = Span(self._window.start - 2 * CONTEXT, self._window.end + CONTEXT)

        async def ask() -> set[str] | None:
            with suppress(SourceError):  # a gateway may not offer this route
                return wanted.intersection(await self._backend.metric_names(sorted(wanted), around))
            return None

        # Most backends need only these two lists, so they are asked for meanwhile.
        labels = self._namespace_labels(CADVISOR_SCHEME, quoted=False)
        first = (
            self._list(_within(metric, labels, self._namespaces[:1], cluster), self._lately)
            for metric in (MEMORY, POD_OWNER)
        )
        answers: list[Any] = await together(*first, ask())
        stored: set[str] | None = answers[-1]
        if stored and stored & usage:
            return stored
        stored = set(optional) if stored is None else stored
        usual = {CADVISOR_SCHEME.cpu, MEMORY}
        rest = [Selector(name) for name in sorted(wanted - usual - set(optional))]
        with suppress(SourceError):
            stored.update(each.get("__name__", "") for each in await self._list(rest, self._window))
        return stored | usual

    async def sample(
        self, metric: str, scheme: NamingScheme, cluster: tuple[Matcher, ...]
    ) -> list[Labels]:
        """Lists some of a metric's series. The search widens only as needed, as lists are huge."""
        first, some = self._namespaces[:1], fitting_a_url(self._namespaces)
        plain, dotted = (self._namespace_labels(scheme, quoted=each) for each in (False, True))
        anywhere = [Selector(metric, cluster)]
        needed = _STATE_ROLES if metric == POD_OWNER else ROLES
        found: list[Labels] = []
        for names, span in (
            (first, self._lately),
            (first, self._window),
            (some, self._window),
            (None, self._lately),
        ):
            selectors = anywhere if names is None else _within(metric, plain, names, cluster)
            listed = await self._list(selectors, span)
            if names and not listed and scheme.labels.get("namespace", ("",))[-1] in dotted:
                with suppress(SourceError):  # only Prometheus 3's PromQL can name such a label
                    listed = await self._list(_within(metric, dotted, names, cluster), span)
            found = listed or found
            # A pod that has not started has series, but none with a container.
            if _names(found, scheme, self._chosen, needed).found:
                break
        return found or await self._list(anywhere, self._window)

    async def exporters(
        self,
        candidates: Sequence[tuple[NamingScheme, str]],
        usage: Sequence[list[Labels]],
        stored: Collection[str],
        cluster: tuple[Matcher, ...],
    ) -> tuple[list[tuple[Exporter, list[Labels]]], list[str]]:
        """Returns the usable exporters with their sampled series, and sentences on what is amiss.

        Raises InputError if there are series, but none with the labels that are needed.
        """
        chosen = self._chosen
        found: list[tuple[Exporter, list[Labels]]] = []
        unlabelled, problems = [], []
        for (scheme, metric), series in zip(candidates, usage, strict=True):
            if exporter := await self._exporter(scheme, metric, series, cluster):
                found.append((exporter, series))
                if scheme.cpu not in stored:
                    problems.append(f"The store has {scheme.memory}, but no {scheme.cpu}.")
            elif series:
                unlabelled.append(_no_labels(scheme, metric, series))
            elif scheme.cpu in stored and scheme.memory not in stored:
                problems.append(f"The store has {scheme.cpu}, but no {scheme.memory}.")
        if not any(all(getattr(e.names, r) == chosen[r] for r in chosen) for e, _ in found):
            unlabelled += (
                _no_labels(*each, s) for each, s in zip(candidates, usage, strict=True) if s
            )
            found = []
        if unlabelled and not found:
            raise InputError(unlabelled[0])
        problems += (f"trimtab {each}." for each in unlabelled)
        return found, problems

    async def _exporter(
        self, scheme: NamingScheme, metric: str, series: list[Labels], cluster: tuple[Matcher, ...]
    ) -> Exporter | None:
        """Returns a scheme's exporter, or None if its series do not name their containers."""
        own = _without_repeats(series, self._namespaces, self._chosen, ())
        names = _names(own, scheme, self._chosen, ROLES)
        if not names.found:
            return None
        if scheme.name != CADVISOR and await self._is_scrape_target(metric, names, own, cluster):
            return None
        runs = (label for label in scheme.labels.get("run", ()) if any(label in s for s in own))
        return Exporter(scheme.name, scheme.metrics, names, next(runs, ""))

    async def _is_scrape_target(
        self, metric: str, names: LabelNames, series: list[Labels], cluster: tuple[Matcher, ...]
    ) -> bool:
        """Whether the labels name only the exporter's own container, as its scraper added them."""
        containers = {labels.get(names.container, "") for labels in series}
        if names.container != "container" or len(containers) > 1:
            return False
        target = ("job", "instance", names.pod, names.container)
        up = Selector("up", tuple(Matcher(each, "=", series[0].get(each, "")) for each in target))
        if not await self._list([up], self._window):
            return False
        others = (Matcher(names.container, "!=", each) for each in ("", *containers))
        return not await self._list([Selector(metric, (*others, *cluster))], self._lately)

    async def receiver(
        self, stored: Collection[str], cluster: tuple[Matcher, ...]
    ) -> ReceiverNames | None:
        """Returns the names of OpenTelemetry's k8s_cluster receiver, if the backend has it."""
        for metric in filter(stored.__contains__, _RECEIVER_RESTARTS):
            names = _names(
                await self.sample(metric, _RECEIVER, cluster), _RECEIVER, self._chosen, ROLES
            )
            if names.found:
                alike = [each for each in _RECEIVER_LIMITS if ("." in each) == ("." in metric)]
                limit = next(filter(stored.__contains__, alike), alike[0])
                return ReceiverNames(metric, limit, limit.replace("limit", "request"), names)
        return None

    def _namespace_labels(self, scheme: NamingScheme, *, quoted: bool) -> list[str]:
        """Returns the labels that only Prometheus 3 can name, or else the rest and the user's."""
        chosen = self._chosen.get("namespace")
        labels = scheme.spellings("namespace", self._chosen)
        return [each for each in labels if quoted == (needs_quotes(each) and each != chosen)]

    async def _list(self, selectors: Sequence[Selector], span: Span) -> list[Labels]:
        if (key := (frozenset(selectors), span)) not in self._listed:
            self._listed[key] = await self._backend.label_sets(selectors, span)
        return self._listed[key]


def _within(
    metric: str, labels: Iterable[str], namespaces: Sequence[str], cluster: tuple[Matcher, ...]
) -> list[Selector]:
    return [Selector(metric, (Matcher.any_of(label, namespaces), *cluster)) for label in labels]


def _names(
    series: Sequence[Labels], scheme: NamingScheme, chosen: Mapping[str, str], needed: Sequence[str]
) -> LabelNames:
    names = scheme.labels_among({label for labels in series for label in labels}, chosen)
    if "container" not in needed:
        names["container"] = chosen.get("container", "container")
    return LabelNames(**names, found=all(role in names for role in needed))


def _no_labels(scheme: NamingScheme, metric: str, series: Iterable[Labels]) -> str:
    return (
        f"cannot tell which labels of {metric} name the namespace, pod and container; it has: "
        f"{_labels_of(series) or 'none'}. {scheme.fix}"
    )


def _without_repeats(
    series: list[Labels],
    namespaces: Sequence[str],
    chosen: Mapping[str, str],
    exclusive: Sequence[Labels],
) -> list[Labels]:
    """Keeps the real exporter's series, where some have `exported_*` labels and some do not.

    OpenCost, for one, repeats a few series of kube-state-metrics, and either may be scraped without
    honor_labels. `exclusive` has series that only the real exporter gives.
    """

    def target(labels: Labels) -> tuple[str | None, ...]:
        return tuple(map(labels.get, ("job", "instance", "namespace", "pod")))

    exported = [labels for labels in series if labels.keys() & _EXPORTED]
    # A series about no pod, such as the node's own cgroup, has only its scrape target's labels.
    targets = set(map(target, exported))
    plain = [s for s in series if not s.keys() & _EXPORTED and target(s) not in targets]

    def weight(own: list[Labels]) -> tuple[bool, int, int]:
        is_exported = own is exported
        metrics = {
            s.get("__name__") for s in exclusive if bool(s.keys() & _EXPORTED) == is_exported
        }
        subjects = (guess_subject(labels, chosen) for labels in own)
        return bool(own), len(metrics), len({at[:2] for at in subjects if at[0] in namespaces})

    return max(plain, exported, key=weight) if exported else series


async def _only_state_metrics(
    backend: Backend, namespaces: Sequence[str], window: Span, cluster: tuple[Matcher, ...]
) -> list[Labels]:
    selectors = [
        Selector(metric, (Matcher.any_of(label, namespaces[:3]), *cluster))
        for metric in _ONLY_STATE_METRICS
        for label in ("namespace", "exported_namespace")
    ]
    return await backend.label_sets(
        selectors, Span(max(window.start, window.end - HOUR), window.end)
    )


def _as_stored(cluster: tuple[Matcher, ...], external: Labels) -> tuple[Matcher, ...] | None:
    """Empties the matchers on external labels, which stored series lack. None if there are none."""
    stored = tuple(
        each._replace(value="") if external.get(each.label) == each.value else each
        for each in cluster
    )
    return stored if stored != cluster else None


def _no_such_cluster(cluster: Sequence[Matcher], series: Sequence[Labels]) -> InputError:
    def choices(label: str) -> str:
        values = {labels.get(label, "") for labels in series}
        if any(values):
            return f"{label} is one of {quoted_list(values)}"
        return f"there is no label {label}, only {_labels_of(series)}"

    found = "; ".join(choices(each.label) for each in cluster)
    metric = one_line(series[0].get("__name__", MEMORY))
    return InputError(f"no {metric} matches --cluster-label: {found}. Change it, or leave it out")


def _labels_of(series: Iterable[Labels]) -> str:
    names = sorted({label for labels in series for label in labels} - {"__name__"})
    return one_line(", ".join(names))
