"""The pods that readings belong to, and who owns them."""

from collections.abc import AsyncIterator, Sequence

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.snapshot.kinds import PODS
from trimtab.k8s.owners import is_part_of, key_of
from trimtab.k8s.ownership import NOBODY
from trimtab.k8s.wire import controllers, owners
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, plural_of
from trimtab.usage.sources.recording.model import Tie

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_BETWEEN = {"ReplicaSet": "/apis/apps/v1", "Job": "/apis/batch/v1"}


class PodsForbidden(SourceError):
    pass


async def pod_pages(
    client: Client, namespaces: Sequence[str], *, labels: str = "", fields: str = ""
) -> AsyncIterator[list[api.Pod]]:
    for namespace in namespaces or [""]:
        path = PODS.path(namespace)
        try:
            async for page in client.pages(
                path, api.Pod, label_selector=labels, field_selector=fields
            ):
                yield page
        except HttpError as error:
            if error.status != 403:
                raise
            raise PodsForbidden(
                f"you may not list pods in {namespace or 'every namespace'}; "
                "name one that you may read with -n"
            ) from None


async def read_go_between(client: Client, namespace: str, owner: Owner) -> api.Controller | None:
    """A pod's ReplicaSet or Job. None for another kind, or one that is gone or forbidden."""
    if owner.kind not in _BETWEEN:
        return None
    path = f"{_BETWEEN[owner.kind]}/namespaces/{namespace}/{plural_of(owner.kind)}/{owner.name}"
    try:
        return await client.get(path, api.Controller)
    except HttpError as error:
        if error.status not in (403, 404):
            raise
        return None


class OwnerReader:
    """Asks once for each ReplicaSet or Job, and remembers it only while it has pods."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._earlier: dict[tuple[str, str, Owner], Tie | None] = {}
        self._known: dict[tuple[str, str, Owner], Tie | None] = {}

    def next_round(self) -> None:
        self._earlier, self._known = self._known, {}

    async def ties(self, pod: api.Pod) -> list[Tie]:
        """From the pod to its owner, and from there to the workload."""
        namespace, reference = pod.metadata.namespace, owners.owner_reference(pod.metadata)
        owner = key_of(reference) if reference else NOBODY
        ties = [Tie(namespace, Owner("Pod", pod.metadata.name), owners.without_group(owner))]
        if reference and owner.kind in _BETWEEN:
            key = (namespace, reference.uid, owner)
            if key in self._earlier:
                self._known[key] = self._earlier[key]
            elif key not in self._known:
                self._known[key] = await self._above(owner, pod)
            if above := self._known[key]:
                ties.append(above)
        return ties

    async def _above(self, child: Owner, pod: api.Pod) -> Tie | None:
        namespace = pod.metadata.namespace
        if not (item := await read_go_between(self._client, namespace, child)):
            return None  # its name still tells of a Deployment or CronJob
        reference = owners.owner_reference(item.metadata)
        parent = key_of(reference) if reference else NOBODY
        if child.kind != "Job":
            return Tie(namespace, child, owners.without_group(parent))
        if not is_part_of(child.kind, parent.kind):
            parent = NOBODY
        template = controllers.template_of(item.spec)
        labels = {**(template.metadata.labels or {}), **(item.metadata.labels or {})}
        return Tie(namespace, child, owners.without_group(parent), labels)
