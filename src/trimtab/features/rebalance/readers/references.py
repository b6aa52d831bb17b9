"""What pods refer to: their namespaces, controllers, Services, disruption budgets and volumes."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple, TypeVar

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.owners import OwnerChains
from trimtab.cluster.snapshot.automated import read_automated
from trimtab.features.rebalance.readers import objects
from trimtab.features.rebalance.readers.rules import Labels, volume_terms
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.pdb import Pdb, pdbs_path
from trimtab.k8s.wire import convert, owners
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.constraints import label_requirements
from trimtab.k8s.workloads import PodSpec, Selector

T = TypeVar("T")


class Controller(NamedTuple):
    selector: Selector
    template: PodSpec
    names_a_node: bool
    revision: str  # of a StatefulSet's next pod


class Claim(NamedTuple):
    storage_class: str | None = None
    terms: tuple[Selector, ...] | None = None  # None where its volume is not known


class Surroundings:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.namespace_labels: dict[str, Labels] = {}
        self.namespace_annotations: dict[str, Labels] = {}
        self.controllers: dict[str, Controller] = {}  # by UID
        self.chains = OwnerChains(client)
        self.generations: Counter[str] = Counter()  # ReplicaSets in use, by their owner's UID
        self.automated: dict[str, AutomationStatus] = {}  # by the workload's UID
        self._services: dict[tuple[str, str, str], list[Labels]] = defaultdict(list)
        self.claims: dict[tuple[str, str], Claim] = {}
        self.budgets: dict[str, dict[str, Selector]] = defaultdict(dict)  # by namespace, then key
        self.allowed: dict[str, int] = {}  # by the budget's key

    async def read(self) -> None:
        async for space in self._each("/api/v1/namespaces", api.Object):
            self.namespace_labels[space.metadata.name] = space.metadata.labels or {}
            self.namespace_annotations[space.metadata.name] = convert.annotations(space)
        await self._read_controllers()
        self.automated = await read_automated(self._client)
        async for service in self._each("/api/v1/services", objects.Service):
            if wanted := service.spec.selector:
                self._services[service.metadata.namespace, *max(wanted.items())].append(wanted)
        async for pdb in self._each(pdbs_path(), Pdb):
            if (selector := pdb.selector) is not None:
                key = f"{pdb.metadata.namespace}/{pdb.metadata.name}"
                self.budgets[pdb.metadata.namespace][key], self.allowed[key] = selector, pdb.allowed
        volumes = {
            each.metadata.name: volume_terms(each)
            async for each in self._each("/api/v1/persistentvolumes", objects.PersistentVolume)
        }
        async for claim in self._each("/api/v1/persistentvolumeclaims", objects.Claim):
            self.claims[claim.metadata.namespace, claim.metadata.name] = Claim(
                claim.spec.storage_class_name, volumes.get(claim.spec.volume_name)
            )

    async def _read_controllers(self) -> None:
        for kind in ("replicasets", "statefulsets"):
            async for item in self._each(f"/apis/apps/v1/{kind}", objects.Controller):
                if item.spec.replicas:
                    uid, owner = item.metadata.uid, owners.owner_reference(item.metadata)
                    self.controllers[uid], self.chains.listed[uid] = _controller(item), owner
                    if owner and kind == "replicasets":
                        self.generations[owner.uid] += 1
        try:
            async for job in self._each("/apis/batch/v1/jobs", api.Object):
                self.chains.listed[job.metadata.uid] = owners.owner_reference(job.metadata)
        except HttpError as error:
            if error.status != 403:  # without that permission, each running Job is read by itself
                raise

    def served_by(self, namespace: str, labels: Labels) -> Labels:
        """Merges the selectors of a pod's Services, which are indexed by one label of each."""
        filed = (s for pair in labels.items() for s in self._services.get((namespace, *pair), ()))
        return dict(p for each in filed if each.items() <= labels.items() for p in each.items())

    async def _each(self, path: str, item: type[T]) -> AsyncIterator[T]:
        async for page in self._client.pages(path, item):
            for each in page:
                yield each


def _controller(item: objects.Controller) -> Controller:
    spec = item.spec
    return Controller(
        label_requirements(spec.selector) if spec.selector else (),
        convert.pod_spec(spec.template.spec),
        bool(spec.template.spec.node_name),
        item.status.update_revision,
    )
