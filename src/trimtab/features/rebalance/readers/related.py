"""Lists the objects that affect evictions: Namespaces, controllers, Services, PDBs, volumes."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple, TypeVar

from trimtab.base.resources import Amounts
from trimtab.cluster.client.api import Client
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.owners import OwnerChains
from trimtab.cluster.snapshot.automated import read_automated
from trimtab.k8s.annotations import own_annotations
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.selectors import selector_of
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.controllers import Controller
from trimtab.k8s.wire.pdb import Pdb, pdbs_path
from trimtab.k8s.wire.quantities import resources
from trimtab.k8s.workloads import Labels, ObjectReference, Selector

T = TypeVar("T")


class PodOwner(NamedTuple):
    """The ReplicaSet or StatefulSet that would create an evicted pod's replacement."""

    selector: Selector
    requests: dict[str, Amounts]  # in its template, by container
    sets_node_name: bool
    revision: str  # of a StatefulSet's next pod


class VolumeClaim(NamedTuple):
    storage_class: str | None = None
    node_terms: tuple[Selector, ...] | None = None  # None where its volume is not known


class RelatedObjects:
    """Reads Namespaces, controllers, Services, PDBs and volumes, and keeps the fields needed."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.namespace_labels: dict[str, Labels] = {}
        self.namespace_annotations: dict[str, Labels] = {}
        self.controllers: dict[str, PodOwner] = {}  # by UID
        self.chains = OwnerChains(client)
        self.revisions: Counter[str] = Counter()  # ReplicaSets in use, by their owner's UID
        self.automated: dict[str, AutomationStatus] = {}  # by the workload's UID
        self._services: dict[tuple[str, str, str], list[Labels]] = defaultdict(list)
        self.claims: dict[tuple[str, str], VolumeClaim] = {}
        self.pdbs: dict[str, dict[str, Selector]] = defaultdict(dict)  # by namespace, then key
        self.allowed: dict[str, int] = {}  # the disruptions that each PDB allows, by its key
        self.selected_keys: set[str] = set()  # the labels that any Service or PDB selects by

    async def read(self) -> None:
        async for namespace in self._each("/api/v1/namespaces", api.Object):
            metadata = namespace.metadata
            self.namespace_labels[metadata.name] = metadata.labels or {}
            self.namespace_annotations[metadata.name] = own_annotations(metadata.annotations)
        await self._read_controllers()
        self.automated = await read_automated(self._client)
        async for service in self._each("/api/v1/services", api.Service):
            if wanted := service.spec.selector:
                self._services[service.metadata.namespace, *max(wanted.items())].append(wanted)
                self.selected_keys.update(wanted)
        async for pdb in self._each(pdbs_path(), Pdb):
            if (selector := pdb.selector) is not None:
                key = f"{pdb.metadata.namespace}/{pdb.metadata.name}"
                self.pdbs[pdb.metadata.namespace][key], self.allowed[key] = selector, pdb.allowed
                self.selected_keys.update(each.key for each in selector)
        volumes = {
            each.metadata.name: convert.volume_terms(each)
            async for each in self._each("/api/v1/persistentvolumes", api.PersistentVolume)
        }
        async for claim in self._each("/api/v1/persistentvolumeclaims", api.PersistentVolumeClaim):
            self.claims[claim.metadata.namespace, claim.metadata.name] = VolumeClaim(
                claim.spec.storage_class_name, volumes.get(claim.spec.volume_name)
            )

    async def _read_controllers(self) -> None:
        for kind in ("ReplicaSet", "StatefulSet"):
            async for item in self._each(f"/apis/apps/v1/{kind.lower()}s", Controller):
                if item.spec.replicas == 0:
                    continue
                spec = item.template.spec
                self.controllers[item.metadata.uid] = PodOwner(
                    selector_of(item.spec.selector),
                    {each.name: resources(each.resources).requests for each in spec.all_containers},
                    bool(spec.node_name),
                    item.status.update_revision,
                )
                if kind == "ReplicaSet" and (owner := self._note_owner(kind, item.metadata)):
                    self.revisions[owner.uid] += 1
        with tolerating(403):  # without that permission, each running Job is read by itself
            async for job in self._each("/apis/batch/v1/jobs", api.Object):
                self._note_owner("Job", job.metadata)

    def _note_owner(self, kind: str, metadata: api.Metadata) -> ObjectReference | None:
        child, owner = ObjectReference(kind, metadata.name, uid=metadata.uid), metadata.owner
        self.chains.add_listed(metadata.namespace, child, owner)
        return owner

    def service_labels(self, namespace: str, labels: Labels) -> Labels:
        """Returns the merged selectors of all Services that select a pod with these labels."""
        likely = (s for pair in labels.items() for s in self._services.get((namespace, *pair), ()))
        return dict(p for each in likely if each.items() <= labels.items() for p in each.items())

    async def _each(self, path: str, item: type[T]) -> AsyncIterator[T]:
        async for page in self._client.pages(path, item):
            for each in page:
                yield each
