"""Lists the pods that live readings belong to, and finds their owners for the recorder."""

from collections.abc import AsyncIterator, Sequence
from itertools import pairwise

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.lookups import if_forbidden
from trimtab.cluster.owners import OwnerChains
from trimtab.cluster.snapshot.kinds import PODS
from trimtab.k8s.attribution import NO_OWNER
from trimtab.k8s.owners import INTERMEDIATE, key_of, without_group
from trimtab.k8s.pod_groups import main_containers, may_group
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.controllers import Controller
from trimtab.k8s.workloads import Owner, Pod
from trimtab.usage.sources.recording.model import CONTAINERS, OwnerRow

_NO_LABELS: api.Json = {"labels": {}}


class PodsForbidden(SourceError):
    """The user may not list pods."""


async def pod_pages(
    client: Client, namespaces: Sequence[str], *, labels: str = "", fields: str = ""
) -> AsyncIterator[list[Pod]]:
    """Yields pages of the pods in these namespaces, or in all namespaces if none is given."""
    for namespace in namespaces or [""]:
        path, where = PODS.path(namespace), namespace or "every namespace"
        message = f"you may not list pods in {where}; name one that you may read with -n"
        with if_forbidden(message, PodsForbidden):
            pages = client.pages(path, api.Pod, label_selector=labels, field_selector=fields)
            async for page in pages:
                yield [convert.pod(item) for item in page]


class OwnerReader(OwnerChains):
    """Reads pods' owners for a recording. Of each owner it keeps only a Job's labels."""

    def __init__(self, client: Client) -> None:
        super().__init__(client, _job_labels)

    async def owner_rows(self, pods: Sequence[Pod]) -> list[OwnerRow]:
        """Returns rows that link each pod, and any ReplicaSet or Job above it, to its owner."""
        await self.read_ahead(
            (p.namespace, p.metadata.reference) for p in pods if p.metadata.reference
        )
        return [row for pod in pods for row in await self._rows(pod)]

    async def _rows(self, pod: Pod) -> list[OwnerRow]:
        namespace, owner = pod.namespace, pod.metadata.reference
        chain = await self.to_workload(namespace, owner) if owner else []
        names = [*(without_group(key_of(each)) for each in chain), NO_OWNER]
        rows = [OwnerRow(namespace, Owner("Pod", pod.name), names[0], _pod_labels(pod))]
        for child, (name, parent) in zip(chain, pairwise(names), strict=True):
            # A deleted or forbidden owner gets no row; its parent is later inferred from its name.
            if key_of(child).kind in INTERMEDIATE and (kept := await self.get(namespace, child)):
                rows.append(OwnerRow(namespace, name, parent, kept["labels"]))
        return rows


def _pod_labels(pod: Pod) -> dict[str, str]:
    """Returns what a recording keeps of a pod that --group-jobs-by may later group."""
    return {**pod.labels, CONTAINERS: " ".join(main_containers(pod))} if may_group(pod) else {}


def _job_labels(item: api.Json) -> api.Json:
    is_job = item.get("kind") == "Job"
    return {"labels": api.from_json(item, Controller).job_labels} if is_job else _NO_LABELS
