"""Informers on the controllers that create pods, which trace a new pod to its workload by UID."""

from functools import partial

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.logic.protections import has_copied_opt_out
from trimtab.cluster.informers.informer import Watched
from trimtab.cluster.snapshot import entries
from trimtab.cluster.snapshot.kinds import KINDS
from trimtab.k8s.annotations import OPT_OUT, opts_out
from trimtab.k8s.owners import key_of
from trimtab.k8s.wire import controllers
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, PodSpec, Workload

_NO_SPEC = PodSpec(())


class _Spec(api.ControllerSpec):
    parallelism: int | None = None


class _Progress(api.Fields):
    replicas: int = 0
    active: int | list[api.Fields] = 0  # a CronJob's is a list
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0


class _Metadata(api.Metadata):
    managed_fields: Raw = Raw(b"[]")  # it is large, so it is decoded only for an opt-out


class _Item(api.Controller):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _Spec = field(default_factory=_Spec)
    status: _Progress = field(default_factory=_Progress)


class Maker(Struct, frozen=True, gc=False):
    """What the webhook keeps of a controller that creates pods."""

    uid: str
    unborn: int  # the pods that it has yet to make, and at least one
    parent: api.OwnerReference | None = None  # its workload, unless it is one itself
    workload: Workload | None = None  # without its spec
    template_of: Owner | None = None
    opted_out: bool = False  # of a ReplicaSet or Job; a workload has its own annotations


def _keep(kind: str, item: _Item) -> Maker | None:
    """Gives None for an old ReplicaSet, or a Job without a CronJob: neither has pods to size."""
    spec, status = item.spec, item.status
    wanted = spec.replicas or spec.parallelism or status.desired_number_scheduled
    active = status.active if isinstance(status.active, int) else 0
    unborn = max(1, wanted - (status.replicas or active or status.current_number_scheduled))
    entry = entries.of_controller(kind, item)
    opted_out = opts_out(item.metadata.annotations or {}) and not has_copied_opt_out(
        {"kind": kind, "metadata": {"managedFields": json.decode(item.metadata.managed_fields)}}
    )
    part = Maker(item.metadata.uid, unborn, entry.reference, opted_out=opted_out)
    if isinstance(entry, entries.RevisionEntry):
        return part if wanted else None
    if kind == "Job":
        scheduled = entry.reference and key_of(entry.reference).kind == "CronJob"
        return part if scheduled else None
    workload = replace(entry.workload, spec=_NO_SPEC)
    return Maker(item.metadata.uid, unborn, None, workload, entry.template_of)


class Makers:
    def __init__(self, client: Client) -> None:
        self.watches: dict[str, Watched[Maker | None]] = {
            kind.name: Watched(
                client, kind.path(None), _Item, partial(_keep, kind.name), optional=kind.rare
            )
            for kind in KINDS
            if kind.item is api.Controller
        }

    def named(self, namespace: str, key: Owner) -> Maker | None:
        watched = self.watches.get(key.kind)
        return None if watched is None else watched.get(namespace, key.name)

    def find(self, namespace: str, reference: api.OwnerReference) -> Maker | None:
        maker = self.named(namespace, key_of(reference))
        return maker if maker and maker.uid == reference.uid else None

    def workload(self, namespace: str, maker: Maker) -> tuple[Workload, set[Owner]] | None:
        """Gives the controller's workload, and the names by which an autoscaler may target it."""
        top = self.find(namespace, maker.parent) if maker.parent else maker
        if not (top and (workload := top.workload)):
            return None
        if maker.opted_out:
            workload = replace(workload, annotations={**workload.annotations, OPT_OUT: "true"})
        if not (source := top.template_of):
            return workload, {workload.key}
        holder = self.named(namespace, source)
        held = holder.workload if holder else None
        whole = controllers.with_borrowed_template(workload, source, held, [workload.key])
        return whole, {workload.key, source}
