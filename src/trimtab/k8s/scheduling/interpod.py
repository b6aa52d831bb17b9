"""The scheduler's filters and scores that depend on the other pods: ports, affinity, spread."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from trimtab.base.series import Floats
from trimtab.k8s.scheduling.model import Resident, Spread
from trimtab.k8s.scheduling.node_filter import Mask, NodeIndex
from trimtab.k8s.scheduling.pod_index import Neighbours, selects
from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import HOSTNAME, Selector

ZONE = "topology.kubernetes.io/zone"
_DEFAULT_SKEWS = {HOSTNAME: 3, ZONE: 5}


class InterPodRules:
    """Filters and scores nodes for the replacement of one pod.

    If the old pod `lingers` while it terminates, every rule but topology spread still counts it.
    """

    def __init__(
        self, index: NodeIndex, others: Neighbours, pod: Resident, number: int, lingers: bool
    ) -> None:
        self._index, self._others, self._pod, self._number = index, others, pod, number
        self._rules = pod.rules
        self._gone = None if lingers else number
        self._terms = others.terms_selecting(pod)
        self._peers: dict[Selector, Floats] = {}

    def allowed(self, among: Mask) -> Mask:
        others, mask = self._others, among.copy()
        for port in self._rules.host_ports:
            mask &= others.per_node(others.port_conflicts(port), self._gone) == 0
        for term in self._rules.anti_affinity:
            mask &= others.near(term, self._gone) == 0
        for term, weight, required, holders in self._terms:
            if required and weight < 0:
                mask &= others.around(others.per_node(holders, self._gone), term.topology_key) == 0
        if self._rules.affinity:
            mask &= self._meeting_affinity()
        spreads = [each for each in self._rules.spreads if each.required]
        for spread in spreads:
            mask &= self._within_skew(spread, self._with_keys(spreads))
        return mask

    def keeping_affinity(self, among: Mask) -> Mask:
        """The nodes where other pods' required affinity to it holds. The scheduler ignores this."""
        others, home = self._others, self._others.at[self._number]
        for term, weight, required, holders in self._terms:
            if required and weight > 0:
                key = term.topology_key
                needed = others.around(others.per_node(holders, self._number), key)[home]
                if needed and not others.near(term, self._number)[home]:
                    domains = self._index.topology(key).domains
                    among = among & (domains == domains[home])
        return among

    def affinity_score(self, feasible: Mask) -> Floats | float:
        others = self._others
        pulls = [
            weight * others.near(term, self._gone) for weight, term in self._rules.preferred_pods
        ]
        pulls += [
            weight * others.around(others.per_node(holders, self._gone), term.topology_key)
            for term, weight, required, holders in self._terms
            if weight > 0 or not required
        ]
        if not pulls:
            return 0
        pull: Floats = np.sum(pulls, axis=0)
        least, most = pull[feasible].min(), pull[feasible].max()
        return np.floor(100 * ((pull - least) / (most - least))) if most > least else 0

    def spread_score(self, feasible: Mask) -> Floats | float:
        rules = self._rules
        spreads = [each for each in rules.spreads if not each.required]
        keyed = self._with_keys(spreads)
        if not rules.spreads and rules.siblings:
            spreads = [Spread(rules.siblings, key, skew) for key, skew in _DEFAULT_SKEWS.items()]
        scored = feasible & keyed
        if not spreads or not scored.any():
            return 0
        crowding = np.rint(sum(self._crowding(each, keyed, scored) for each in spreads))
        least, most = crowding[scored].min(), crowding[scored].max()
        score: Floats = np.floor(100 * (most + least - crowding) / most) if most else crowding + 100
        return score * scored

    def _crowding(self, spread: Spread, keyed: Mask | bool, scored: Mask) -> Floats:
        domains, _, labelled = self._index.topology(spread.topology_key)
        peers = self._peers_of(spread)
        if spread.topology_key == HOSTNAME:
            size = np.count_nonzero(scored)
        else:
            size = np.count_nonzero(np.bincount(domains[scored]))
            peers = self._others.around(peers * self._counted(spread, keyed), spread.topology_key)
        return (peers * math.log(size + 2) + (spread.max_skew - 1)) * labelled

    def _meeting_affinity(self) -> Mask:
        """Required affinity needs a pod that meets every term, except for a group's first pod."""
        others, terms = self._others, self._rules.affinity
        meant = [others.selected(term.selector, term.namespaces) for term in terms]
        per_node = others.per_node(functools.reduce(np.intersect1d, meant), self._gone)
        near = np.array([others.around(per_node, term.topology_key) > 0 for term in terms])
        if not near.any() and all(selects(term, self._pod) for term in terms):
            near = np.array([self._index.topology(term.topology_key).labelled for term in terms])
        mask: Mask = np.logical_and.reduce(near)
        return mask

    def _within_skew(self, spread: Spread, keyed: Mask | bool) -> Mask:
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

    def _with_keys(self, spreads: Sequence[Spread]) -> Mask | bool:
        mask: Mask | bool = True
        for each in spreads:
            mask = self._index.topology(each.topology_key).labelled & mask
        return mask

    def _counted(self, spread: Spread, keyed: Mask | bool) -> Mask:
        terms = self._rules.node_terms if spread.honors_affinity else ((),)
        mask = self._index.selected(terms) & keyed
        if spread.honors_taints:
            mask &= self._index.tolerated(self._rules.tolerations, True)
        return mask
