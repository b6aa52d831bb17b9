"""Watches the controllers that create pods, to trace a new pod to its workload by UID."""

from functools import partial

from msgspec import Struct, json
from msgspec.structs import replace

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.logic.protections import has_copied_opt_out
from trimtab.cluster.informers.informer import Informer
from trimtab.cluster.snapshot import entries
from trimtab.cluster.snapshot.kinds import CONTROLLERS
from trimtab.k8s.annotations import OPT_OUT, opts_out
from trimtab.k8s.owners import key_of, owner_chain
from trimtab.k8s.wire import controllers
from trimtab.k8s.workloads import ObjectReference, Owner, PodSpec, Workload

_NO_SPEC = PodSpec(())


class PodController(Struct, frozen=True, gc=False):
    """What the webhook keeps of a controller that creates pods."""

    uid: str
    pods_to_create: int  # at least one
    parent: ObjectReference | None = None  # its workload, unless it is one itself
    workload: Workload | None = None  # without its spec
    template_of: Owner | None = None
    opted_out: bool = False  # of a ReplicaSet or Job; a workload has its own annotations


def _keep(kind: str, item: controllers.Controller) -> PodController | None:
    """Gives None for an old ReplicaSet, or a Job without a CronJob: neither has pods to size."""
    spec, status = item.spec, item.status
    wanted = spec.replicas or spec.parallelism or status.desired_number_scheduled
    active = status.active if isinstance(status.active, int) else 0
    missing = max(1, wanted - (status.replicas or active or status.current_number_scheduled))
    entry = entries.of_controller(kind, item)
    opted_out = opts_out(item.metadata.annotations or {}) and not has_copied_opt_out(
        {"kind": kind, "metadata": {"managedFields": json.decode(item.metadata.managed_fields)}}
    )
    part = PodController(item.metadata.uid, missing, entry.reference, opted_out=opted_out)
    if isinstance(entry, entries.RevisionEntry):
        return part if wanted else None
    if kind == "Job":
        scheduled = entry.reference and key_of(entry.reference).kind == "CronJob"
        return part if scheduled else None
    workload = replace(entry.workload, spec=_NO_SPEC)
    return PodController(item.metadata.uid, missing, None, workload, entry.template_of)


class ControllerInformers:
    """Has an informer for each kind of controller."""

    def __init__(self, client: Client) -> None:
        self.informers: dict[str, Informer[PodController | None]] = {
            kind.name: Informer(
                client, kind.path(None), kind.item, partial(_keep, kind.name), optional=kind.rare
            )
            for kind in CONTROLLERS
        }

    def named(self, namespace: str, key: Owner) -> PodController | None:
        informer = self.informers.get(key.kind)
        return None if informer is None else informer.get(namespace, key.name)

    def find(self, namespace: str, reference: ObjectReference) -> PodController | None:
        controller = self.named(namespace, key_of(reference))
        return controller if controller and controller.uid == reference.uid else None

    def workload(
        self, namespace: str, controller: PodController
    ) -> tuple[Workload, set[Owner]] | None:
        """Gives the controller's workload, and the names by which an autoscaler may target it."""
        chain = [
            *owner_chain(controller, lambda e: self.find(namespace, e.parent) if e.parent else None)
        ]
        top = chain[-1]
        if not (workload := top.workload):
            return None
        if any(each.opted_out for each in chain):
            workload = replace(workload, annotations={**workload.annotations, OPT_OUT: "true"})
        if not (source := top.template_of):
            return workload, {workload.key}
        holder = self.named(namespace, source)
        held = holder.workload if holder else None
        whole = controllers.with_borrowed_template(workload, source, held, [workload.key])
        return whole, {workload.key, source}
