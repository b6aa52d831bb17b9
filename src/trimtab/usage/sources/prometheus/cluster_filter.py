"""Checks a backend's series against the cluster's pods, and keeps other clusters' series out.

A few namespaces are examined before the scan, and what they show decides which series are read. Any
other namespace is examined only if its usage comes from a scraper that is not yet known. A conflict
is a series that has the name of a live pod, but describes another pod.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

from trimtab.base.errors import InputError, SourceError
from trimtab.base.grouping import group_by
from trimtab.base.notes import Note
from trimtab.base.times import Span
from trimtab.cluster.client.failures import one_line
from trimtab.usage.profiling.duplicates import SCHEME_LABEL
from trimtab.usage.sources.prometheus import matching
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.cluster_queries import (
    COMPARED_PODS,
    CONTRADICTIONS,
    STALENESS,
    ClusterQueries,
)
from trimtab.usage.sources.prometheus.live_pods import (
    NODE_LABELS,
    LivePods,
    Match,
    cannot_be_guessed,
    has_random_name,
    pod_uid,
    without_port,
)
from trimtab.usage.sources.prometheus.matching import PodSeries, Proof, target_of
from trimtab.usage.sources.prometheus.naming import (
    CLUSTER_LABELS,
    MEMORY,
    LabelNames,
    Naming,
    fitting_a_url,
    quoted_list,
)
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector

_SAMPLED_PODS = 30
_COMPARED_GROUPS = 3


class ClusterFilter:
    """Decides, for one scan, which of the backend's series are this cluster's."""

    def __init__(
        self, backend: Backend, naming: Naming, pods: LivePods, window: Span, *, trusted: bool
    ) -> None:
        """Unless `trusted`, the backend must prove that it knows each namespace's pods."""
        self.naming = naming
        self.chosen: list[Matcher] = []  # what tells this cluster's series from the others'
        self._backend = backend
        self._pods = pods
        self._window = window
        self._usage: list[Labels] = []  # of the namespaces that were examined first
        self._state: list[Labels] = []
        self._unverified = set() if trusted else set(pods.by_namespace)
        self._examined: set[str] = set()
        self._known: set[frozenset[tuple[str, str]]] = set()  # our scrapers' target labels

    @property
    def _queries(self) -> ClusterQueries:
        return ClusterQueries(self._backend, self.naming, self._pods, self._window)

    def note(self) -> Note | None:
        """Returns a note for the report if the series of other clusters were left out."""
        if not self.chosen:
            return None
        message = (
            "The store holds several clusters. Only the series with "
            f"{one_line(str(Selector('', tuple(self.chosen))))} were read, since they match this "
            "cluster's pods."
        )
        return Note("other-clusters", message)

    async def choose(self) -> None:
        """Adds matchers for this cluster's series to `naming`, or raises InputError."""
        if not self.naming.usage.found:
            return
        namespaces = self._sampled_namespaces()
        while True:
            self._usage, self._state = await self._queries.series(namespaces)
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
        if self._unverified:
            self._unverified -= {s.namespace for s in usage if cannot_be_guessed(s.pod, s.match)}
            for namespace in self._unverified & {names.subject_of(each)[0] for each in label_sets}:
                await self._require_known_pods(namespace)
        self._remember(each for each in usage if each.match is Match.SAME_ID)
        unknown = {
            each.namespace
            for each in usage
            if each.match is not Match.SAME_ID
            and target_of(each.labels, with_node=each.match in CONTRADICTIONS) not in self._known
        }
        for namespace in unknown - self._examined:
            more, state = await self._queries.series([namespace])
            if matcher := await self._examine([*self._usage, *more], [*self._state, *state]):
                value = matcher.value if matcher.operator == "=" else "VALUE"
                raise InputError(
                    f"the metrics store holds several clusters: {matcher.label} tells them apart "
                    f"in {namespace}; choose this one with "
                    + one_line(f"--cluster-label {matcher.label}={value}")
                )
            self._examined.add(namespace)
            # Remote read adds external labels, so these differ from the listed series' labels.
            self._remember(each for each in usage if matching.proof_of([each]))

    async def _require_known_pods(self, namespace: str) -> None:
        """Raises SourceError unless the backend shows that it knows this namespace's pods."""
        pods = self._pods.by_namespace[namespace].values()
        if any(pod.running and pod.running_since < self._window.end - STALENESS for pod in pods):
            usage, state = await self._queries.series([namespace])
            running = [(namespace, pod.name) for pod in pods if pod.running]
            await self._pods.look_up(running[:COMPARED_PODS])
            series = self._matched(usage, self.naming.usage)
            series += self._matched(state, self.naming.state)
            if not any(cannot_be_guessed(each.pod, each.match) for each in series):
                raise SourceError(
                    "the store that the search found does not show that it knows this namespace's "
                    "pods; if it is the right one, name it with --prometheus"
                )
        self._unverified.discard(namespace)

    def _sampled_namespaces(self) -> list[str]:
        """Picks the namespaces to examine first: the busiest of those that are quick to list."""
        sizes = {name: len(pods) for name, pods in self._pods.by_namespace.items()}
        names, remaining = [], _SAMPLED_PODS
        for name in sorted(sizes, key=lambda name: (name != "kube-system", -sizes[name], name)):
            if sizes[name] <= remaining:
                names.append(name)
                remaining -= sizes[name]
        if remaining == _SAMPLED_PODS and any(sizes.values()):
            names.insert(0, min((size, name) for name, size in sizes.items() if size)[1])
        # The series that showed the label names cost nothing more, and may show another cluster.
        seen = self._matched(self.naming.sample, self.naming.usage)
        if len({target_of(each.labels) for each in seen if each.container}) > 1:
            names = [*sorted({each.namespace for each in seen} & sizes.keys())[:1], *names]
        return list(fitting_a_url(list(dict.fromkeys(names))))

    def _matched(self, label_sets: Iterable[Labels], names: LabelNames) -> list[PodSeries]:
        subjects = ((names.subject_of(labels), labels) for labels in label_sets)
        return [
            PodSeries(*at, labels, self._pods.match(*at[:2], labels)) for at, labels in subjects
        ]

    def _remember(self, ours: Iterable[PodSeries]) -> None:
        for each in ours:
            if (target := target_of(each.labels, with_node=True)) not in self._known:
                self._known |= {target, target_of(each.labels)}

    async def _examine(self, listed_usage: list[Labels], owners: list[Labels]) -> Matcher | None:
        """Returns the matcher for this cluster's series, or None if there are no others."""
        names = self.naming.usage
        usage, state = self._matched(listed_usage, names), self._matched(owners, self.naming.state)
        own = (names.namespace, names.pod, names.container)
        labels = [
            label
            for label in matching.varying_labels(usage, state, self._pods.nodes())
            if label not in own
        ]
        conflicts = any(each.match in CONTRADICTIONS for each in usage)
        if (labels or conflicts) and matching.proof_of(usage) < Proof.ID:
            live = sorted({each[:2] for each in usage if each.match is not Match.NO_SUCH_POD})
            await self._pods.look_up(live[: 2 * COMPARED_PODS])
            usage = self._matched(listed_usage, names)
        other_uids = self._has_own_uids(usage)
        conflict = None if other_uids else await self._queries.running_conflict(usage)
        for label in labels:
            if matcher := await self._separate(label, usage, state, conflict):
                return matcher
        if not (conflict or other_uids):
            conflict = await self._queries.overlapping_conflict(usage)
        if conflict:
            self._refuse_conflict(conflict, usage)
        self._remember(each for each in usage if matching.proof_of([each]))
        return None

    async def _separate(
        self, label: str, usage: list[PodSeries], state: list[PodSeries], conflict: PodSeries | None
    ) -> Matcher | None:
        """Returns a matcher on this label for this cluster's series, if it tells clusters apart."""
        groups = matching.groups_by(label, usage, state)
        best, *rest = groups
        suspects = sorted(
            (group for group in rest if group.proof < Proof.ID),
            key=lambda group: conflict not in group.usage,
        )
        is_cluster_wide = sum(bool(group.proof) for group in groups) == 1
        others = []
        for group in suspects if label in CLUSTER_LABELS else suspects[:_COMPARED_GROUPS]:
            if matching.names_two_clusters(label, best, group) or (
                not group.proof and conflict in group.usage
            ):
                differs: bool | None = True
            else:
                differs = await self._queries.differ(label, best, group)
            if differs is None and is_cluster_wide:
                explained = matching.may_be_gone_pods(label, group, state)
                differs = not explained and await self._queries.ran_beside(label, best, group)
            if (
                differs is None
                and not best.proof
                and matching.listed_separately(label, best, group, state)
            ):
                differs = await self._queries.ran_in_same_period(label, best, group)
            if differs:
                others.append(group)
        if not others:
            return None
        values = {value for group in groups for value in group.values}
        dropped = {
            v for group in suspects if group in others or not group.proof for v in group.values
        }
        on_state = {s.labels.get(label, "") for s in state if s.match is Match.SAME_ID}
        is_tie = any(group.proof == best.proof for group in others)
        if best.proof < Proof.LIKELY or is_tie or on_state & dropped:
            raise _several(label, values)
        on_state |= {s.labels.get(label, "") for s in state if matching.proof_of([s])}
        return matching.cluster_matcher(label, (values | on_state) - dropped, dropped)

    def _has_own_uids(self, usage: Sequence[PodSeries]) -> bool:
        """Whether the backend has our pods under other UIDs, so a UID mismatch proves nothing."""
        live = [(s, pod) for s in usage if (pod := self._pods.get(s.namespace, s.pod))]
        return not any(pod_uid(each.labels) == pod.uid for each, pod in live) and any(
            pod_uid(each.labels) and has_random_name(pod.name) and pod.node in each.labels.values()
            for each, pod in live
        )

    def _refuse_conflict(self, conflict: PodSeries, usage: Sequence[PodSeries]) -> None:
        """Raises InputError for a conflict that no label resolves, unless it is harmless."""
        pod = one_line(f"{conflict.namespace}/{conflict.pod}")
        nodes = self._pods.nodes()
        on_our_node = nodes & {
            without_port(conflict.labels.get(label, "")) for label in NODE_LABELS
        }
        if on_our_node and (conflict.match is Match.OTHER_NODE or matching.proof_of(usage)):
            # A pod deleted by force can run on, and a scraper may give its own node's name.
            return
        same_name = (each for each in usage if each[:2] == conflict[:2])
        if ours := [s for s in same_name if matching.proof_of([s]) > matching.proof_of([conflict])]:
            one, other = (target_of(each.labels, with_node=True) for each in (conflict, ours[0]))
            labels = one_line(", ".join(sorted({label for label, _ in one ^ other}))) or "id"
            raise InputError(
                f"the metrics store holds several clusters: two pods {pod} run at once, and their "
                f"series differ only in {labels}; give each cluster an external label, and choose "
                "with --cluster-label NAME=VALUE"
            )
        if conflict.match is Match.OTHER_UID or not matching.proof_of(usage):
            what = "UID" if conflict.match is Match.OTHER_UID else "node"
            raise _another_cluster(f"its pod {pod} has another {what} than the one that runs here")

    async def _refuse_unrelated_pods(self) -> None:
        """Refuses a backend that has only other pods, on other nodes, at a time when ours ran."""
        usage, nodes = self._matched(self._usage, self.naming.usage), self._pods.nodes()
        identified = [s for s in usage if pod_uid(s.labels) or s.labels.keys() & NODE_LABELS]
        if not identified or any(each.match is not Match.NO_SUCH_POD for each in usage):
            return
        if matching.proof_of(self._matched(self._state, self.naming.state)):
            return
        if any(nodes.intersection(map(without_port, each.labels.values())) for each in usage):
            return
        lately = Span(self._window.end - STALENESS, self._window.end)
        namespaces = sorted({each.namespace for each in usage})
        pods = (pod for name in namespaces for pod in self._pods.by_namespace[name].values())
        scope = Matcher.any_of(self.naming.usage.namespace, namespaces)
        ran = any(pod.active and pod.running_since < lately.start - STALENESS for pod in pods)
        if ran and await self._queries.has_samples(lately, scope):
            raise _another_cluster("it has other pods, and none of our pods or nodes")

    def _refuse_other_spellings(self) -> None:
        """Refuses a backend in which another cluster uses other label names, such as `pod_name`.

        Its series are missing from those that were examined, so it could be ours.
        """
        by_scheme = group_by(self.naming.sample, lambda labels: labels.get(SCHEME_LABEL))
        for sample, label in product(by_scheme.values(), CLUSTER_LABELS):
            values = {labels.get(label, "") for labels in sample}
            own = {labels.get(label, "") for labels in self._usage}
            if len(values) > 1 and not values <= own:
                raise _several(label, values)


def _several(label: str, values: set[str]) -> InputError:
    return InputError(
        f"the metrics store holds several clusters: {label} is one of {quoted_list(values)}; "
        f"choose with --cluster-label {label}=VALUE"
    )


def _another_cluster(evidence: str) -> InputError:
    return InputError(
        f"the metrics store describes another cluster: {evidence}; "
        "check --prometheus, --context and --cluster-label"
    )
