"""Finds the pods that a selector matches, the terms that select a pod, and their nodes."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Floats
from trimtab.k8s.scheduling.model import HostPort, PodTerm, Resident, Rules
from trimtab.k8s.scheduling.node_filter import Indices, NodeIndex
from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import Selector

_Label = tuple[str | None, str | None]
_ANY: _Label = (None, None)
_NOBODY: Indices = np.array([], np.intp)


class HeldTerm(NamedTuple):
    """One term of pod affinity or anti-affinity, and the pods that have it."""

    term: PodTerm
    weight: int  # below 0 for anti-affinity
    required: bool
    holders: Indices


def selects(term: PodTerm, pod: Resident) -> bool:
    in_scope = term.namespaces is None or pod.namespace in term.namespaces
    return in_scope and matches(pod.labels, term.selector)


class Neighbours:
    """Pods and nodes are known by their numbers. `at` holds each pod's node, and may be changed."""

    def __init__(self, index: NodeIndex, pods: Sequence[Resident], at: Indices, nodes: int) -> None:
        self.at = at
        self._index, self._pods, self._nodes = index, pods, nodes
        self._live = np.array([not pod.terminating for pod in pods], bool)
        self._namespaces: dict[str, list[int]] = defaultdict(list)
        by_rules: dict[Rules, list[int]] = defaultdict(list)
        for number, pod in enumerate(pods):
            self._namespaces[pod.namespace].append(number)
            by_rules[pod.rules].append(number)
        self._ports: dict[tuple[int, str], list[tuple[str, list[int]]]] = defaultdict(list)
        self._held: dict[tuple[str | None, _Label], list[HeldTerm]] = defaultdict(list)
        self._file(by_rules)
        self._labelled = functools.cache(self._by_label)
        self.selected = functools.cache(self._selected)

    def per_node(self, pods: Indices, gone: int | None) -> Floats:
        present = pods if gone is None else pods[pods != gone]
        counts = np.zeros(self._nodes)
        np.add.at(counts, self.at[present], 1.0)
        return counts

    def around(self, per_node: Floats, key: str) -> Floats:
        """For each node, the sum over its topology domain; 0 if it is in none."""
        domains, size, labelled = self._index.topology(key)
        counted = per_node * labelled
        if size == self._nodes:
            return counted
        return np.asarray(np.bincount(domains, counted, size)[domains], np.float64)

    def near(self, term: PodTerm, gone: int | None) -> Floats:
        pods = self.selected(term.selector, term.namespaces)
        return self.around(self.per_node(pods, gone), term.topology_key)

    def peers(self, selector: Selector, number: int) -> Floats:
        """Counts live matching pods by node. For topology spread, an empty selector has none."""
        pods = self.selected(selector, (self._pods[number].namespace,)) if selector else _NOBODY
        return self.per_node(pods[self._live[pods]], number)

    def terms_selecting(self, pod: Resident) -> list[HeldTerm]:
        return [
            held
            for scope in (pod.namespace, None)
            for label in (_ANY, *pod.labels.items())
            for held in self._held.get((scope, label), ())
            if matches(pod.labels, held.term.selector)
        ]

    def port_conflicts(self, wanted: HostPort) -> Indices:
        """The pods whose host ports clash with this one."""
        everywhere = {"", "0.0.0.0"}
        found = [
            pods
            for address, pods in self._ports[wanted.port, wanted.protocol]
            if address == wanted.address or everywhere & {address, wanted.address}
        ]
        return np.concatenate([_NOBODY, *found])

    def _file(self, by_rules: dict[Rules, list[int]]) -> None:
        holders: dict[tuple[PodTerm, int, bool], list[int]] = defaultdict(list)
        for rules, pods in by_rules.items():
            for port in rules.host_ports:
                self._ports[port.port, port.protocol].append((port.address, pods))
            for key in _terms(rules):
                holders[key] += pods
        for (term, weight, required), pods in holders.items():
            held = HeldTerm(term, weight, required, np.array(pods, np.intp))
            for scope in (None,) if term.namespaces is None else set(term.namespaces):
                for label in _choices(term.selector)[0]:
                    self._held[scope, label].append(held)

    def _by_label(self, namespace: str | None, key: str | None) -> dict[str | None, list[int]]:
        """Groups a namespace's pods by their values of one label."""
        everyone = range(len(self._pods)) if namespace is None else self._namespaces[namespace]
        found: dict[str | None, list[int]] = defaultdict(list)
        for number in everyone:
            found[self._pods[number].labels.get(key) if key else None].append(number)
        return found

    def _selected(self, selector: Selector, namespaces: tuple[str, ...] | None) -> Indices:
        """Finds the matching pods, trying only those with the selector's rarest label."""
        scopes = {None} if namespaces is None else {*namespaces}
        choices = (
            [self._labelled(each, key).get(value, []) for each in scopes for key, value in labels]
            for labels in _choices(selector)
        )
        fewest = min(choices, key=lambda parts: sum(map(len, parts)))
        found = [i for part in fewest for i in part if matches(self._pods[i].labels, selector)]
        return np.array(found, np.intp)


def _terms(rules: Rules) -> Iterator[tuple[PodTerm, int, bool]]:
    yield from ((term, 1, True) for term in rules.affinity)  # 1 is hardPodAffinityWeight
    yield from ((term, -1, True) for term in rules.anti_affinity)
    yield from ((term, weight, False) for weight, term in rules.preferred_pods)


def _choices(selector: Selector) -> list[set[_Label]]:
    """Gives sets of labels such that a selected pod has one label from each set."""
    listing = [clause for clause in selector if clause.operator == "In"]
    return [{(each.key, value) for value in each.values} for each in listing] or [{_ANY}]
