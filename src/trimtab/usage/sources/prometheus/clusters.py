"""Checks a store's series against the cluster's pods, and keeps other clusters' series out.

A few namespaces are examined before the scan, and what they show decides which series are read.
Any other namespace is examined only if its usage comes from a scraper that is not yet known.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.base.times import Span
from trimtab.cluster.client.failures import one_line
from trimtab.usage.sources.prometheus import origins
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.live_pods import (
    NODE_LABELS,
    LivePods,
    Match,
    cannot_be_guessed,
    has_random_name,
    host_of,
    pod_uid,
)
from trimtab.usage.sources.prometheus.lookups import (
    COMPARED_PODS,
    CONTRADICTIONS,
    LINGERING,
    Lookups,
)
from trimtab.usage.sources.prometheus.naming import MEMORY, Names, Naming, fitting_a_url, listed
from trimtab.usage.sources.prometheus.origins import CLUSTER_LABELS, Proof, Series, origin_of
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector

_SAMPLED_PODS = 30
_COMPARED_GROUPS = 3


class Clusters:
    """Which of a store's series are this cluster's, for one scan."""

    def __init__(
        self, store: Prometheus, naming: Naming, pods: LivePods, window: Span, *, trusted: bool
    ) -> None:
        """A store that is not `trusted` must show that it knows each namespace that it sizes."""
        self.naming = naming
        self.chosen: list[Matcher] = []  # what tells this cluster's series from the others'
        self._store = store
        self._pods = pods
        self._window = window
        self._usage: list[Labels] = []  # of the namespaces that were examined first
        self._state: list[Labels] = []
        self._unproven = set() if trusted else set(pods.by_namespace)
        self._examined: set[str] = set()
        self._known: set[frozenset[tuple[str, str]]] = set()  # origins that are this cluster's

    @property
    def _lookups(self) -> Lookups:
        return Lookups(self._store, self.naming, self._pods, self._window)

    def note(self) -> Note | None:
        if not self.chosen:
            return None
        message = (
            "The store holds several clusters. Only the series with "
            f"{one_line(str(Selector('', tuple(self.chosen))))} were read, since they match this "
            "cluster's pods."
        )
        return Note("other-clusters", message)

    async def choose(self) -> None:
        """Narrows `naming` to this cluster. Raises InputError where that cannot be done."""
        if not self.naming.usage.found:
            return
        namespaces = self._sampled_namespaces()
        while True:
            self._usage, self._state = await self._lookups.series(namespaces)
            matcher = await self._examine(self._usage, self._state)
            if not matcher or matcher in self.chosen:
                break
            self.chosen.append(matcher)
            self.naming = replace(self.naming, cluster=(*self.naming.cluster, matcher))
        self._examined.update(namespaces)
        if not self.chosen:
            self._refuse_other_spellings()
            await self._refuse_unrelated_pods()

    async def ensure_ours(self, label_sets: Iterable[Labels]) -> None:
        """Raises InputError if one namespace's usage holds another cluster's series."""
        names, label_sets = self.naming.usage, list(label_sets)
        usage = self._matched((s for s in label_sets if s.get("__name__") == MEMORY), names)
        if self._unproven:
            self._unproven -= {s.namespace for s in usage if cannot_be_guessed(s.pod, s.match)}
            for namespace in self._unproven & {names.place_of(each)[0] for each in label_sets}:
                await self._demand_proof(namespace)
        self._remember(each for each in usage if each.match is Match.SAME_ID)
        unknown = {
            each.namespace
            for each in usage
            if each.match is not Match.SAME_ID
            and origin_of(each.labels, with_node=each.match in CONTRADICTIONS) not in self._known
        }
        for namespace in unknown - self._examined:
            more, state = await self._lookups.series([namespace])
            if matcher := await self._examine([*self._usage, *more], [*self._state, *state]):
                value = matcher.value if matcher.operator == "=" else "VALUE"
                raise InputError(
                    f"the metrics store holds several clusters: {matcher.label} tells them apart "
                    f"in {namespace}; choose this one with "
                    + one_line(f"--cluster-label {matcher.label}={value}")
                )
            self._examined.add(namespace)
            # Remote read adds external labels, so these origins differ from the listed ones.
            self._remember(each for each in usage if origins.proof_of([each]))

    async def _demand_proof(self, namespace: str) -> None:
        pods = self._pods.by_namespace[namespace].values()
        if any(pod.running and pod.running_since < self._window.end - LINGERING for pod in pods):
            usage, state = await self._lookups.series([namespace])
            running = [(namespace, pod.name) for pod in pods if pod.running]
            await self._pods.look_up(running[:COMPARED_PODS])
            series = self._matched(usage, self.naming.usage)
            series += self._matched(state, self.naming.state)
            if not any(cannot_be_guessed(each.pod, each.match) for each in series):
                raise SourceError(
                    "the store that the search found does not show that it knows this namespace's "
                    "pods; if it is the right one, name it with --prometheus"
                )
        self._unproven.discard(namespace)

    def _sampled_namespaces(self) -> list[str]:
        """The namespaces to examine first: the busiest of those whose series are quick to list."""
        sizes = {name: len(pods) for name, pods in self._pods.by_namespace.items()}
        names, room = [], _SAMPLED_PODS
        for name in sorted(sizes, key=lambda name: (name != "kube-system", -sizes[name], name)):
            if sizes[name] <= room:
                names.append(name)
                room -= sizes[name]
        if room == _SAMPLED_PODS and any(sizes.values()):
            names.insert(0, min((size, name) for name, size in sizes.items() if size)[1])
        # The series that showed the label names cost nothing more, and may hint at a rival.
        seen = self._matched(self.naming.sample, self.naming.usage)
        if len({origin_of(each.labels) for each in seen if each.container}) > 1:
            names = [*sorted({each.namespace for each in seen} & sizes.keys())[:1], *names]
        return list(fitting_a_url(list(dict.fromkeys(names))))

    def _matched(self, label_sets: Iterable[Labels], names: Names) -> list[Series]:
        places = ((names.place_of(labels), labels) for labels in label_sets)
        return [Series(*at, labels, self._pods.match(*at[:2], labels)) for at, labels in places]

    def _remember(self, ours: Iterable[Series]) -> None:
        for each in ours:
            if (origin := origin_of(each.labels, with_node=True)) not in self._known:
                self._known |= {origin, origin_of(each.labels)}

    async def _examine(self, listed_usage: list[Labels], owners: list[Labels]) -> Matcher | None:
        """What selects this cluster's series, or None if there are no others."""
        names = self.naming.usage
        usage, state = self._matched(listed_usage, names), self._matched(owners, self.naming.state)
        own = (names.namespace, names.pod, names.container)
        labels = [
            label
            for label in origins.varying_labels(usage, state, self._pods.nodes())
            if label not in own
        ]
        twins = any(each.match in CONTRADICTIONS for each in usage)
        if (labels or twins) and origins.proof_of(usage) < Proof.ID:
            live = sorted({each[:2] for each in usage if each.match is not Match.NO_SUCH_POD})
            await self._pods.look_up(live[: 2 * COMPARED_PODS])
            usage = self._matched(listed_usage, names)
        other_uids = self._has_own_uids(usage)
        twin = None if other_uids else await self._lookups.running_twin(usage)
        for label in labels:
            if matcher := await self._separate(label, usage, state, twin):
                return matcher
        if not (twin or other_uids):
            twin = await self._lookups.overlapping_twin(usage)
        if twin:
            self._refuse_twin(twin, usage)
        self._remember(each for each in usage if origins.proof_of([each]))
        return None

    async def _separate(
        self, label: str, usage: list[Series], state: list[Series], twin: Series | None
    ) -> Matcher | None:
        """What selects this cluster's series by this label, if it tells clusters apart."""
        groups = origins.groups_by(label, usage, state)
        best, *rest = groups
        rivals = sorted(
            (group for group in rest if group.proof < Proof.ID),
            key=lambda group: twin not in group.usage,
        )
        is_cluster_wide = sum(bool(group.proof) for group in groups) == 1
        others = []
        for group in rivals if label in CLUSTER_LABELS else rivals[:_COMPARED_GROUPS]:
            if label in CLUSTER_LABELS or (not group.proof and twin in group.usage):
                differs: bool | None = True
            else:
                differs = await self._lookups.differ(label, best, group)
            if differs is None and is_cluster_wide:
                explained = origins.may_be_gone_pods(label, group, state)
                differs = not explained and await self._lookups.ran_beside(label, best, group)
            if (
                differs is None
                and not best.proof
                and origins.listed_apart(label, best, group, state)
            ):
                differs = await self._lookups.ran_in_same_period(label, best, group)
            if differs:
                others.append(group)
        if not others:
            return None
        values = {value for group in groups for value in group.values}
        dropped = {
            v for group in rivals if group in others or not group.proof for v in group.values
        }
        on_state = {s.labels.get(label, "") for s in state if s.match is Match.SAME_ID}
        is_tie = any(group.proof == best.proof for group in others)
        if best.proof < Proof.LIKELY or is_tie or on_state & dropped:
            raise _several(label, values)
        on_state |= {s.labels.get(label, "") for s in state if origins.proof_of([s])}
        return origins.selecting(label, (values | on_state) - dropped, dropped)

    def _has_own_uids(self, usage: Sequence[Series]) -> bool:
        """Whether the store knows our pods under other UIDs, which then prove nothing."""
        live = [(s, pod) for s in usage if (pod := self._pods.get(s.namespace, s.pod))]
        return not any(pod_uid(each.labels) == pod.uid for each, pod in live) and any(
            pod_uid(each.labels) and has_random_name(pod.name) and pod.node in each.labels.values()
            for each, pod in live
        )

    def _refuse_twin(self, twin: Series, usage: Sequence[Series]) -> None:
        pod = one_line(f"{twin.namespace}/{twin.pod}")
        nodes = self._pods.nodes()
        on_our_node = nodes & {host_of(twin.labels.get(label, "")) for label in NODE_LABELS}
        if on_our_node and (twin.match is Match.OTHER_NODE or origins.proof_of(usage)):
            # A pod deleted by force can run on, and a scraper may give its own node's name.
            return
        namesakes = (each for each in usage if each[:2] == twin[:2])
        if ours := [s for s in namesakes if origins.proof_of([s]) > origins.proof_of([twin])]:
            one, other = (origin_of(each.labels, with_node=True) for each in (twin, ours[0]))
            labels = one_line(", ".join(sorted({label for label, _ in one ^ other}))) or "id"
            raise InputError(
                f"the metrics store holds several clusters: two pods {pod} run at once, and their "
                f"series differ only in {labels}; give each cluster an external label, and choose "
                "with --cluster-label NAME=VALUE"
            )
        if twin.match is Match.OTHER_UID or not origins.proof_of(usage):
            what = "UID" if twin.match is Match.OTHER_UID else "node"
            raise _another_cluster(f"its pod {pod} has another {what} than the one that runs here")

    async def _refuse_unrelated_pods(self) -> None:
        """Refuses a store that has only other pods, on other nodes, at a time when ours ran."""
        usage, nodes = self._matched(self._usage, self.naming.usage), self._pods.nodes()
        placed = [s for s in usage if pod_uid(s.labels) or s.labels.keys() & NODE_LABELS]
        if not placed or any(each.match is not Match.NO_SUCH_POD for each in usage):
            return
        if origins.proof_of(self._matched(self._state, self.naming.state)):
            return
        if any(nodes.intersection(map(host_of, each.labels.values())) for each in usage):
            return
        lately = Span(self._window.end - LINGERING, self._window.end)
        namespaces = sorted({each.namespace for each in usage})
        pods = (pod for name in namespaces for pod in self._pods.by_namespace[name].values())
        scope = Matcher.any_of(self.naming.usage.namespace, namespaces)
        ran = any(pod.active and pod.running_since < lately.start - LINGERING for pod in pods)
        if ran and await self._lookups.has_samples(lately, scope):
            raise _another_cluster("it has other pods, and none of our pods or nodes")

    def _refuse_other_spellings(self) -> None:
        """Refuses a store in which another cluster uses other label names, such as `pod_name`.

        Its series are missing from those that were examined, so it could be ours.
        """
        for label in CLUSTER_LABELS:
            values = {labels.get(label, "") for labels in self.naming.sample}
            own = {labels.get(label, "") for labels in self._usage}
            if len(values) > 1 and not values <= own:
                raise _several(label, values)


def _several(label: str, values: set[str]) -> InputError:
    return InputError(
        f"the metrics store holds several clusters: {label} is one of {listed(values)}; "
        f"choose with --cluster-label {label}=VALUE"
    )


def _another_cluster(evidence: str) -> InputError:
    return InputError(
        f"the metrics store describes another cluster: {evidence}; "
        "check --prometheus, --context and --cluster-label"
    )
