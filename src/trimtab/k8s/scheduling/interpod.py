"""Models the scheduler's filters and scores that depend on other pods: ports, affinity, spread."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from trimtab.base.series import Floats
from trimtab.k8s.scheduling.node_filter import Indices, Mask, NodeIndex
from trimtab.k8s.selectors import ANY_LABEL, Label, LabelIndex, equalities, matches, required_labels
from trimtab.k8s.workloads import HOSTNAME, Labels, Pod, PodSpec, PodTerm, Selector, Spread

ZONE = "topology.kubernetes.io/zone"
_DEFAULT_SKEWS = {HOSTNAME: 3, ZONE: 5}
_NO_PODS: Indices = np.array([], np.intp)


def with_namespaces(term: PodTerm, own: str, labels: Mapping[str, Labels] | None = None) -> PodTerm:
    """Returns the term with namespaces listed. Without `labels`, namespaceSelector matches all."""
    names, selector = term.namespaces, term.namespace_selector
    if names is None or (selector and labels is None):
        names = None
    elif selector and labels is not None:
        names = tuple(sorted({*names, *(n for n in labels if matches(labels[n], selector))}))
    else:
        names = names or (own,)
    return PodTerm(term.selector, names, term.topology_key)


def resolved_spec(pod: Pod, namespace_labels: Mapping[str, Labels] | None) -> PodSpec:
    """Returns the pod's spec with its rules' namespaces and matchLabelKeys resolved."""
    spec, labels = pod.spec, pod.labels
    if not (spec.affinity or spec.anti_affinity or spec.preferred_pods or spec.spreads):
        return spec

    def with_labels(spread: Spread) -> Spread:
        own = {key: labels[key] for key in spread.match_label_keys if key in labels}
        return replace(spread, selector=spread.selector + equalities(own), match_label_keys=())

    resolve = functools.partial(with_namespaces, own=pod.namespace, labels=namespace_labels)
    return replace(
        spec,
        affinity=tuple(map(resolve, spec.affinity)),
        anti_affinity=tuple(map(resolve, spec.anti_affinity)),
        preferred_pods=tuple((weight, resolve(term)) for weight, term in spec.preferred_pods),
        spreads=tuple(map(with_labels, spec.spreads)),
    )


class _TermUsers(NamedTuple):
    """One term of pod affinity or anti-affinity, and the pods that have it."""

    term: PodTerm
    weight: int  # below 0 for anti-affinity
    required: bool
    pods: Indices


class PodIndex:
    """Finds the pods that a selector matches, the terms that select a pod, and their nodes.

    Pods and nodes are known by their numbers. `at` holds each pod's node, and may be changed.
    """

    def __init__(self, index: NodeIndex, pods: Sequence[Pod], at: Indices, nodes: int) -> None:
        self.index, self.pods, self.at, self._nodes = index, pods, at, nodes
        self._live = np.array([not pod.terminating for pod in pods], bool)
        labels = LabelIndex([pod.labels for pod in pods], [pod.metadata.namespace for pod in pods])
        self.selected = functools.cache(lambda *query: np.array(labels.select(*query), np.intp))
        self._ports: dict[str, list[tuple[str, list[int]]]] = defaultdict(list)
        self._terms: dict[tuple[str | None, Label], list[_TermUsers]] = defaultdict(list)
        self._index_rules()

    def per_node(self, pods: Indices, gone: int | None) -> Floats:
        """Counts these pods on each node, except for the pod `gone`."""
        present = pods if gone is None else pods[pods != gone]
        counts = np.zeros(self._nodes)
        np.add.at(counts, self.at[present], 1.0)
        return counts

    def around(self, per_node: Floats, key: str) -> Floats:
        """Returns, by node, the sum of `per_node` over its topology domain, or 0 if it has none."""
        domains, size, labelled = self.index.topology(key)
        if size == self._nodes:
            return per_node * labelled
        some = ((per_node != 0) & labelled).nonzero()[0]  # most nodes have none
        return np.asarray(np.bincount(domains[some], per_node[some], size)[domains], np.float64)

    def near(self, term: PodTerm, gone: int | None) -> Floats:
        """Counts the pods that the term selects in each node's topology domain."""
        pods = self.selected(term.selector, term.namespaces)
        return self.around(self.per_node(pods, gone), term.topology_key)

    def peers(self, selector: Selector, number: int) -> Floats:
        """Counts by node the other non-terminating pods that match. An empty selector gives 0."""
        pods = self.selected(selector, (self.pods[number].namespace,)) if selector else _NO_PODS
        return self.per_node(pods[self._live[pods]], number)

    def terms_selecting(self, pod: Pod) -> list[_TermUsers]:
        labels = pod.labels
        return [
            each
            for scope in (pod.namespace, None)
            for label in (ANY_LABEL, *labels.items())
            for each in self._terms.get((scope, label), ())
            if matches(labels, each.term.selector)
        ]

    def port_conflicts(self, host_port: str) -> Indices:
        """Gives the pods that use this port on the same address, or on every address."""
        wanted, _, port = host_port.rpartition(":")
        found = [p for address, p in self._ports[port] if not wanted or address in ("", wanted)]
        return np.concatenate([_NO_PODS, *found])

    def _index_rules(self) -> None:
        by_spec: dict[PodSpec, list[int]] = defaultdict(list)
        for number, pod in enumerate(self.pods):
            by_spec[pod.spec].append(number)
        users: dict[tuple[int, PodTerm, bool], list[int]] = defaultdict(list)
        for spec, pods in by_spec.items():
            for address, _, port in (each.rpartition(":") for each in spec.host_ports):
                self._ports[port].append((address, pods))
            for term in spec.affinity:
                users[1, term, True] += pods  # 1 is the scheduler's hardPodAffinityWeight
            for term in spec.anti_affinity:
                users[-1, term, True] += pods
            for weight, term in spec.preferred_pods:
                users[weight, term, False] += pods
        for (weight, term, required), pods in users.items():
            entry = _TermUsers(term, weight, required, np.array(pods, np.intp))
            for scope in (None,) if term.namespaces is None else set(term.namespaces):
                for label in required_labels(term.selector)[0]:
                    self._terms[scope, label].append(entry)


def _selects(term: PodTerm, pod: Pod) -> bool:
    in_scope = term.namespaces is None or pod.namespace in term.namespaces
    return in_scope and matches(pod.labels, term.selector)


class InterPodRules:
    """Filters and scores nodes for the replacement of one pod.

    If the old pod `lingers` while it terminates, every rule but topology spread still counts it.
    """

    def __init__(self, others: PodIndex, number: int, *, lingers: bool) -> None:
        self._index, self._others, self._number = others.index, others, number
        self._pod = others.pods[number]
        self._spec = self._pod.spec
        self._gone = None if lingers else number
        self._terms = others.terms_selecting(self._pod)
        self._peers: dict[Selector, Floats] = {}

    def allowed(self, among: Mask) -> Mask:
        others, mask = self._others, among.copy()
        for port in self._spec.host_ports:
            mask &= others.per_node(others.port_conflicts(port), self._gone) == 0
        for term in self._spec.anti_affinity:
            mask &= others.near(term, self._gone) == 0
        for term, weight, required, users in self._terms:
            if required and weight < 0:
                mask &= others.around(others.per_node(users, self._gone), term.topology_key) == 0
        if self._spec.affinity:
            mask &= self._meeting_affinity()
        spreads = [each for each in self._spec.spreads if each.required]
        for spread in spreads:
            mask &= self._within_skew(spread, self._with_keys(spreads))
        return mask

    def keeping_affinity(self, among: Mask) -> Mask:
        """Returns the nodes in `among` where this pod would still meet others' required affinity.

        The scheduler does not check this, but an eviction should not break it.
        """
        others, current = self._others, self._others.at[self._number]
        for term, weight, required, users in self._terms:
            if required and weight > 0:
                key = term.topology_key
                needed = others.around(others.per_node(users, self._number), key)[current]
                if needed and not others.near(term, self._number)[current]:
                    domains = self._index.topology(key).domains
                    among = among & (domains == domains[current])
        return among

    def affinity_score(self, feasible: Mask) -> Floats | float:
        others = self._others
        weights = [
            weight * others.near(term, self._gone) for weight, term in self._spec.preferred_pods
        ]
        weights += [
            weight * others.around(others.per_node(users, self._gone), term.topology_key)
            for term, weight, required, users in self._terms
            if weight > 0 or not required
        ]
        if not weights:
            return 0
        total: Floats = np.sum(weights, axis=0)
        totals = total.compress(feasible)
        least, most = totals.min(), totals.max()
        return np.floor(100 * ((total - least) / (most - least))) if most > least else 0

    def spread_score(self, feasible: Mask, default_selector: Selector) -> Floats | float:
        """Scores topology spread. A pod without constraints spreads by `default_selector`."""
        spreads = [each for each in self._spec.spreads if not each.required]
        keyed = self._with_keys(spreads)
        if not self._spec.spreads and default_selector:
            spreads = [Spread(default_selector, key, skew) for key, skew in _DEFAULT_SKEWS.items()]
        scored = feasible & keyed
        if not spreads or not scored.any():
            return 0
        penalty = np.rint(sum(self._spread_penalty(each, keyed, scored) for each in spreads))
        penalties = penalty.compress(scored)
        least, most = penalties.min(), penalties.max()
        score: Floats = np.floor(100 * (most + least - penalty) / most) if most else penalty + 100
        return score * scored

    def _spread_penalty(self, spread: Spread, keyed: Mask, scored: Mask) -> Floats:
        domains, _, labelled = self._index.topology(spread.topology_key)
        peers = self._peers_of(spread)
        if spread.topology_key == HOSTNAME:
            size = np.count_nonzero(scored)
        else:
            size = np.count_nonzero(np.bincount(domains.compress(scored)))
            peers = self._others.around(peers * self._counted(spread, keyed), spread.topology_key)
        return (peers * math.log(size + 2) + (spread.max_skew - 1)) * labelled

    def _meeting_affinity(self) -> Mask:
        """Returns a mask of the nodes that satisfy all of the pod's required podAffinity terms.

        If no other pod matches the terms and this pod matches them itself, every node that has
        their topology keys passes. Otherwise the first replica could never be scheduled.
        """
        others, terms = self._others, self._spec.affinity
        selected = [others.selected(term.selector, term.namespaces) for term in terms]
        per_node = others.per_node(functools.reduce(np.intersect1d, selected), self._gone)
        near = np.array([others.around(per_node, term.topology_key) > 0 for term in terms])
        if not near.any() and all(_selects(term, self._pod) for term in terms):
            near = np.array([self._index.topology(term.topology_key).labelled for term in terms])
        mask: Mask = np.logical_and.reduce(near)
        return mask

    def _within_skew(self, spread: Spread, keyed: Mask) -> Mask:
        counted = self._counted(spread, keyed)
        domains, _, labelled = self._index.topology(spread.topology_key)
        peers = self._peers_of(spread) * counted
        peers = self._others.around(peers, spread.topology_key)
        enough = np.count_nonzero(np.bincount(domains[counted])) >= max(spread.min_domains, 1)
        least = peers[counted].min() if enough else 0
        itself = matches(self._pod.labels, spread.selector)
        mask: Mask = labelled & (peers + itself - least <= spread.max_skew)
        return mask

    def _peers_of(self, spread: Spread) -> Floats:
        if spread.selector not in self._peers:
            self._peers[spread.selector] = self._others.peers(spread.selector, self._number)
        return self._peers[spread.selector]

    def _with_keys(self, spreads: Sequence[Spread]) -> Mask:
        mask = self._index.selected(((),))  # every node
        for each in spreads:
            mask = self._index.topology(each.topology_key).labelled & mask
        return mask

    def _counted(self, spread: Spread, keyed: Mask) -> Mask:
        terms = self._spec.node_terms if spread.honors_affinity else ((),)
        mask = self._index.selected(terms) & keyed
        if spread.honors_taints:
            mask &= self._index.tolerated(self._spec.tolerations, True)
        return mask
