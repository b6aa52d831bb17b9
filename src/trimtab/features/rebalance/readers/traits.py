"""Derives a pod's PodTraits from the pod and its controller, Services, PDBs and volumes."""

from collections.abc import Iterator

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.resources import MI, Amounts, Resources
from trimtab.cluster.guard.logic import protections
from trimtab.cluster.guard.model import Ref, Refusal
from trimtab.features.rebalance.model import PodTraits
from trimtab.features.rebalance.readers.related import PodOwner, RelatedObjects, VolumeClaim
from trimtab.k8s.annotations import DESCHEDULER
from trimtab.k8s.owners import REPLICA_SETS
from trimtab.k8s.pods import all_requests, pod_requests, qos_class, reserved_by, with_resources
from trimtab.k8s.selectors import equalities, matches
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Pod, PodSpec

_ASSUMED = Amounts(0.1, 200 * MI)  # by the scheduler's scoring, of a container with no request
_NOTHING = Amounts(0, 0)
# The descheduler ignores the `evict` annotation's value. Here "false" or a typo still protects.
_ALLOWS_EVICTION = ("", "true", "yes", "1")


def traits_of(
    pod: Pod,
    item: api.Pod,
    related: RelatedObjects,
    grace: int | None = None,
    workload: Ref | None = None,
) -> PodTraits:
    """Derives a pod's eviction and scheduling facts. `grace` overrides the pod's grace period."""
    spec, labels, owner = item.spec, pod.labels, pod.metadata.reference
    controller = related.controllers.get(owner.uid) if owner else None
    volumes, pdbs = spec.volumes or (), related.pdbs.get(pod.namespace, {})
    names = (v.persistent_volume_claim.claim_name for v in volumes if v.persistent_volume_claim)
    claims = [related.claims.get((pod.namespace, name), VolumeClaim()) for name in names]
    covering = tuple(key for key in pdbs if matches(labels, pdbs[key]))
    kinds = tuple(each.kind for each in item.metadata.owner_references or ())
    grace = (spec.termination_grace_period_seconds or 0) if grace is None else grace
    selector = equalities(labels) if "ReplicationController" in kinds else ()
    selector = controller.selector if controller else selector
    services = equalities(related.service_labels(pod.namespace, labels))
    obstacles = [*_refusals(pod, related, len(covering)), *_unknowns(spec, claims)]
    if controller and workload:
        obstacles += _differences(pod, item.metadata.generation, controller, workload, related)
    requested = (c.resources.get("requests") for c in spec.all_containers if c.resources)
    ephemeral = any(each.ephemeral for each in volumes)
    evict = pod.metadata.annotations.get(f"{DESCHEDULER}evict")
    unchecked = {
        "resource claims": spec.resource_claims,
        "volume attach limits": claims or ephemeral,
        "storage capacity": ephemeral,
    }
    return PodTraits(
        requests=all_requests(pod.spec),
        assumed=_assumed(pod.spec),
        qos=qos_class(pod.spec),
        volume_terms=tuple(e.node_terms for e in claims if e.node_terms and e.node_terms != ((),)),
        siblings=tuple(dict.fromkeys(selector + services)),
        unchecked=tuple(what for what, applies in unchecked.items() if applies),
        overlaps=bool(grace and owner and owner.kind in REPLICA_SETS),
        stays_with_node=pod.static or "DaemonSet" in kinds,
        prefers_to_stay=f"{DESCHEDULER}prefer-no-eviction" in pod.metadata.annotations,
        has_evict_annotation=evict is not None and evict.strip().lower() in _ALLOWS_EVICTION,
        owner=owner.uid if owner else "",
        owner_kinds=kinds if owner else (),
        pdbs=covering,
        local_storage=any(each.empty_dir or each.host_path for each in volumes),
        storage_classes=tuple(each.storage_class for each in claims),
        resource_claims=bool(spec.resource_claims),
        listed_requests=frozenset(name for each in requested for name in each or ()),
        obstacle=obstacles[0] if obstacles else None,
        workload=workload,
        selector=selector,
        grace_seconds=grace,
    )


def during_resize(pod: Pod, traits: PodTraits) -> PodTraits:
    """Returns the traits of a pod that reserves something other than its spec, as it is resized."""
    resizing = Note("resized", "it is being resized in place, so its replacement would differ")
    return replace(traits, requests=reserved_by(pod), obstacle=traits.obstacle or resizing)


def _assumed(spec: PodSpec) -> Amounts:
    if all(c.resources.requests.cpu and c.resources.requests.memory for c in spec.containers):
        return _NOTHING
    filled = [Resources(each.resources.requests.otherwise(_ASSUMED)) for each in spec.containers]
    requests, scored = pod_requests(spec), pod_requests(with_resources(spec, filled))
    return Amounts.of(lambda r: round((scored[r] or 0) - (requests[r] or 0), 6))


def _refusals(pod: Pod, related: RelatedObjects, pdbs: int) -> Iterator[Note]:
    """Yields the refusals that need no API call: opt-outs, do-not-disrupt, and several PDBs."""
    own = {"metadata": {"name": "spec", "annotations": pod.metadata.annotations}}
    annotations = related.namespace_annotations.get(pod.namespace, {})
    namespace = {
        "kind": "Namespace",
        "metadata": {"name": pod.namespace, "annotations": annotations},
    }
    try:
        protections.check_opt_out([own, namespace])
        protections.check_do_not_disrupt([own])
    except Refusal as refusal:
        yield Note(refusal.outcome.value, refusal.message.replace("Pod spec has", "it has"))
    if pdbs > 1:
        yield Note("budget", "Kubernetes evicts no pod that is under several disruption budgets")


def _unknowns(spec: api.PodSpec, claims: list[VolumeClaim]) -> Iterator[Note]:
    """Yields the reasons why the node of the pod's replacement cannot be predicted."""
    if spec.scheduler_name not in ("", "default-scheduler"):
        yield Note("other-scheduler", f"{spec.scheduler_name} places it, by unknown rules")
    if any(each.node_terms is None for each in claims):
        yield Note("unknown-volume", "a volume claim of it is missing or not bound")


def _differences(
    pod: Pod, generation: int, controller: PodOwner, workload: Ref, related: RelatedObjects
) -> Iterator[Note]:
    """Yields the reasons why the pod's replacement would be scheduled differently from the pod."""
    if controller.sets_node_name:
        yield Note("pinned", "its template sets nodeName")
    if related.revisions[workload.uid] > 1:
        yield Note("rolling-out", "its workload is in the middle of a rollout")
    revision = pod.metadata.labels.get("controller-revision-hash")
    if controller.revision and revision and revision != controller.revision:
        yield Note("outdated", "its replacement would come from a newer template")
    own = {each.name: each.resources.requests for each in pod.spec.containers}
    if automation := related.automated.get(workload.uid):
        if any(
            e.startup_cpu or own.get(e.name) != e.new_pod.requests for e in automation.containers
        ):
            yield Note("resized", "automation would give its replacement other requests")
        return
    # In its first generation, a difference is admission's doing, and would be made again.
    wanted = controller.requests
    if generation > 1 and any(wanted.get(n, now).otherwise(now) != now for n, now in own.items()):
        yield Note("resized", "it was resized in place, so its replacement would differ")
