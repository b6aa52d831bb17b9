"""From a pod's spec to the rules by which the scheduler places it."""

from collections.abc import Iterable, Iterator, Mapping

from trimtab.features.rebalance.readers import objects
from trimtab.k8s.scheduling.model import PodTerm, Rules, Spread
from trimtab.k8s.selectors import matches
from trimtab.k8s.wire import constraints
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.constraints import label_requirements
from trimtab.k8s.workloads import Requirement, Selector, equalities

Labels = Mapping[str, str]

# As the scheduler reads a volume's labels, by their older names too.
_ZONE_LABELS = {
    f"{prefix}/{scope}": f"topology.kubernetes.io/{scope}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for scope in ("zone", "region")
}


def volume_terms(volume: objects.PersistentVolume) -> tuple[Selector, ...]:
    zones = tuple(
        Requirement(_ZONE_LABELS[key], "In", tuple(value.split("__")))
        for key, value in (volume.metadata.labels or {}).items()
        if key in _ZONE_LABELS
    )
    return constraints.selector_terms(volume.spec.node_affinity.required, zones)


def rules_of(pod: objects.Pod, namespaces: Mapping[str, Labels]) -> Rules:
    """Reads the rules in the pod's own spec. The caller adds its volumes' and controller's."""
    spec = pod.spec
    nodes = (spec.affinity and spec.affinity.node_affinity) or api.NodeAffinity()
    affinity, anti_affinity = constraints.pod_affinities(spec)

    def terms(items: Iterable[api.PodTerm]) -> tuple[PodTerm, ...]:
        return tuple(
            PodTerm(
                label_requirements(each.label_selector),
                each.topology_key,
                _namespaces(each, pod.metadata.namespace, namespaces),
            )
            for each in items
            if each.label_selector  # without one it selects no pod
        )

    return Rules(
        node_terms=constraints.node_terms(spec),
        tolerations=constraints.tolerations(spec),
        host_ports=tuple(constraints.host_ports(spec)),
        affinity=terms(affinity.required or ()),
        anti_affinity=terms(anti_affinity.required or ()),
        spreads=tuple(_spreads(spec.topology_spread_constraints or (), pod.metadata.labels or {})),
        preferred_nodes=tuple(
            (each.weight, constraints.node_term(each.preference)) for each in nodes.preferred or ()
        ),
        preferred_pods=tuple(
            (sign * each.weight, term)
            for sign, side in ((1, affinity), (-1, anti_affinity))
            for each in side.preferred or ()
            for term in terms([each.pod_affinity_term])
        ),
        unchecked=tuple(_unchecked(spec)),
    )


def _namespaces(term: api.PodTerm, own: str, known: Mapping[str, Labels]) -> tuple[str, ...] | None:
    named = term.namespaces or ()
    if term.namespace_selector is None:
        return tuple(named) or (own,)
    if not (selector := label_requirements(term.namespace_selector)):
        return None
    return tuple(sorted({*named, *(n for n in known if matches(known[n], selector))}))


def _spreads(items: Iterable[api.Spread], labels: Labels) -> Iterator[Spread]:
    for each in items:
        if each.label_selector:
            own = {key: labels[key] for key in each.match_label_keys or () if key in labels}
            yield Spread(
                label_requirements(each.label_selector) + equalities(own),
                each.topology_key,
                each.max_skew,
                each.when_unsatisfiable == "DoNotSchedule",
                each.min_domains or 1,
                each.node_affinity_policy != "Ignore",
                each.node_taints_policy == "Honor",
            )


def _unchecked(spec: objects.PodSpec) -> Iterator[str]:
    if spec.resource_claims:
        yield "resource claims"
    if constraints.has_volume_claims(spec):
        yield "volume attach limits"
    if any(each.ephemeral for each in spec.volumes):
        yield "storage capacity"
