"""What the replicas of one pod template have in common, which is worked out once for them all."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.resources import MI, RESOURCES, Amounts, Resources
from trimtab.cluster.guard.logic import protections
from trimtab.cluster.guard.model import Refusal
from trimtab.cluster.guard.plan import Ref
from trimtab.features.rebalance.model.report import Traits
from trimtab.features.rebalance.readers import objects
from trimtab.features.rebalance.readers.references import Claim, Controller, Surroundings
from trimtab.features.rebalance.readers.rules import rules_of
from trimtab.k8s.pods import pod_requests, qos_class, with_resources
from trimtab.k8s.scheduling.model import Resident
from trimtab.k8s.selectors import matches
from trimtab.k8s.wire import convert, owners
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import PodSpec, Selector, equalities, is_static

_DESCHEDULER = "descheduler.alpha.kubernetes.io/"
_ASSUMED = Amounts(0.1, 200 * MI)  # by the scheduler's scoring, of a container with no request
_REPLACED_AT_ONCE = ("ReplicaSet", "ReplicationController")


class Shape(NamedTuple):
    resident: Resident  # with no name or node
    traits: Traits
    workload: Ref | None
    containers: tuple[str, ...]  # those that keep running
    grace_seconds: int
    selector: Selector  # its controller's, if known


def shape_of(
    pod: objects.Pod, around: Surroundings, grace_seconds: int | None, workload: Ref | None = None
) -> Shape:
    """`grace_seconds` is the eviction's grace period, if that replaces the pod's own."""
    meta, spec = pod.metadata, pod.spec
    labels, annotations = meta.labels or {}, meta.annotations or {}
    owner = owners.owner_reference(meta)
    controller = around.controllers.get(owner.uid) if owner else None
    sized = convert.pod_spec(
        api.PodSpec(spec.containers, spec.init_containers, spec.resources, spec.overhead)
    )
    names = (each.persistent_volume_claim for each in spec.volumes)
    claims = [around.claims.get((meta.namespace, n.claim_name), Claim()) for n in names if n]
    budgets = around.budgets.get(meta.namespace, {})
    covering = tuple(key for key in budgets if matches(labels, budgets[key]))
    kinds = tuple(each.kind for each in meta.owner_references or ())
    static = is_static(annotations)
    grace = spec.termination_grace_period_seconds if grace_seconds is None else grace_seconds
    requests = pod_requests(sized)
    selector = equalities(labels) if "ReplicationController" in kinds else ()
    selector = controller.selector if controller else selector
    served = equalities(around.served_by(meta.namespace, labels))
    resident = Resident(
        namespace=meta.namespace,
        name="",
        node="",
        requests={r: amount for r in RESOURCES if (amount := requests[r])}
        | dict(sized.other_requests),
        assumed=_assumed(sized, requests),
        labels=labels,
        rules=replace(
            rules_of(pod, around.namespace_labels),
            volume_terms=tuple(e.terms for e in claims if e.terms and e.terms != ((),)),
            siblings=tuple(dict.fromkeys(selector + served)),
        ),
        budgets=covering,
        priority=spec.priority,
        qos=pod.status.qos_class or qos_class(sized),
        prefers_to_stay=f"{_DESCHEDULER}prefer-no-eviction" in annotations,
        stays_with_node=static or "DaemonSet" in kinds,
        overlaps=bool(grace and owner and owner.kind in _REPLACED_AT_ONCE),
    )
    asked = (c.resources.requests for c in spec.containers + spec.init_containers if c.resources)
    obstacles = (
        *_refusals(pod, around, len(covering)),
        *_unknowns(pod, claims),
        *(
            _differences(pod, sized, controller, workload, around)
            if controller and workload
            else ()
        ),
    )
    traits = Traits(
        owner=owner.uid if owner else "",
        owner_kinds=kinds if owner else (),
        static=static,
        volunteers=f"{_DESCHEDULER}evict" in annotations,
        local_storage=any(each.empty_dir or each.host_path for each in spec.volumes),
        storage_classes=tuple(each.storage_class for each in claims),
        resource_claims=bool(spec.resource_claims),
        listed_requests=frozenset(name for each in asked for name in each or ()),
        obstacle=obstacles[0] if obstacles else None,
    )
    running = tuple(each.name for each in sized.containers if each.role != "init")
    return Shape(resident, traits, workload, running, grace, selector)


def _assumed(spec: PodSpec, requests: Amounts) -> Amounts:
    filled = [Resources(each.resources.requests.otherwise(_ASSUMED)) for each in spec.containers]
    scored = pod_requests(with_resources(spec, filled))
    return Amounts.of(lambda r: round((scored[r] or 0) - (requests[r] or 0), 6))


def _refusals(pod: objects.Pod, around: Surroundings, budgets: int) -> Iterator[Note]:
    """Gives the refusals of the guard and the Eviction API that can be told without a request."""
    meta = pod.metadata
    own = {"metadata": {"name": "spec", "annotations": meta.annotations or {}}}
    annotations = around.namespace_annotations.get(meta.namespace, {})
    space = {"kind": "Namespace", "metadata": {"name": meta.namespace, "annotations": annotations}}
    try:
        protections.check_opt_out([own, space])
        protections.check_do_not_disrupt([own])
    except Refusal as refusal:
        yield Note(refusal.outcome.value, refusal.message.replace("Pod spec has", "it has"))
    if budgets > 1:
        yield Note("budget", "Kubernetes evicts no pod that is under several disruption budgets")


def _unknowns(pod: objects.Pod, claims: list[Claim]) -> Iterator[Note]:
    if pod.spec.scheduler_name != "default-scheduler":
        yield Note("other-scheduler", f"{pod.spec.scheduler_name} places it, by unknown rules")
    if any(each.terms is None for each in claims):
        yield Note("unknown-volume", "a volume claim of it is missing or not bound")


def _differences(
    pod: objects.Pod, sized: PodSpec, controller: Controller, workload: Ref, around: Surroundings
) -> Iterator[Note]:
    """Gives the reasons why the pod's replacement would be scheduled differently from it."""
    if controller.names_a_node:
        yield Note("pinned", "its template sets nodeName")
    if around.generations[workload.uid] > 1:
        yield Note("rolling-out", "its workload is in the middle of a rollout")
    revision = (pod.metadata.labels or {}).get("controller-revision-hash")
    if controller.revision and revision and revision != controller.revision:
        yield Note("outdated", "its replacement would come from a newer template")
    if automation := around.automated.get(workload.uid):
        own = {each.name: each.resources.requests for each in sized.containers}
        if any(
            e.startup_cpu or own.get(e.name) != e.new_pod.requests for e in automation.containers
        ):
            yield Note("resized", "automation would give its replacement other requests")
        return
    # In its first generation, a difference is admission's doing, and would be made again.
    wanted = {each.name: each.resources.requests for each in controller.template.containers}
    if pod.metadata.generation > 1 and any(
        wanted.get(c.name, Amounts()).otherwise(c.resources.requests) != c.resources.requests
        for c in sized.containers
    ):
        yield Note("resized", "it was resized in place, so its replacement would differ")
