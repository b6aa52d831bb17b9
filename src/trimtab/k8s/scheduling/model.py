"""TODO"""

from collections.abc import Mapping

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.k8s.workloads import Selector, Toleration


class PodTerm(Struct, frozen=True):
    """Pods to be near to, or away from."""

    selector: Selector
    topology_key: str
    namespaces: tuple[str, ...] | None  # spelt out, even the pod's own; None is every one


class Spread(Struct, frozen=True):
    """A topology spread constraint, with its matchLabelKeys merged into the selector."""

    selector: Selector
    topology_key: str
    max_skew: int = 1
    required: bool = True  # DoNotSchedule
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty is every address


class Rules(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Where a pod may run, and where it would rather. Replicas should share one."""

    node_terms: tuple[Selector, ...] = ((),)  # a node must meet one
    volume_terms: tuple[tuple[Selector, ...], ...] = ()  # and one for each bound volume
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    preferred_nodes: tuple[tuple[int, Selector], ...] = ()  # by weight
    preferred_pods: tuple[tuple[int, PodTerm], ...] = ()  # anti-affinity weighs less than 0
    siblings: Selector = ()  # its controller's and Services' selectors, for default spreading
    unchecked: tuple[str, ...] = ()  # what else decides its place, such as "resource claims"


class Resident(Struct, frozen=True, kw_only=True, gc=False):
    """A pod that is bound to a node and has not finished."""

    namespace: str
    name: str
    node: str
    requests: Mapping[str, float] = {}  # the whole pod's, by resource, without `pods`
    # What the scheduler's scoring adds: 0.1 cores and 200 MiB a container that requests none.
    assumed: Amounts = Amounts()
    usage: Amounts = Amounts()
    labels: Mapping[str, str] = {}
    rules: Rules = Rules()
    held: Note | None = None  # why it may not be evicted
    budgets: tuple[str, ...] = ()  # keys of `Cluster.budgets`; its eviction takes one from each
    priority: int | None = None
    qos: str = "Burstable"
    prefers_to_stay: bool = False
    terminating: bool = False
    stays_with_node: bool = False  # a DaemonSet's or a static pod, which leaves a node "empty"
    overlaps: bool = False  # it is still terminating when its replacement is scheduled
