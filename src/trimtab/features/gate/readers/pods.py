"""Watches the pods of a gate's namespaces, for their workloads, requests and interruptions."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from trimtab.base.errors import InputError, SourceError, TrimtabError
from trimtab.base.notes import Note, some_of
from trimtab.base.tasks import as_finished, together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.informers.informer import Informer
from trimtab.cluster.owners import OwnerChains
from trimtab.features.gate.logic.interruptions import ObservedPod, PodHistory, observed
from trimtab.features.gate.logic.requests import RequestHistory
from trimtab.features.gate.model import Interruption
from trimtab.k8s.attribution import likely_parent, likely_workload_name
from trimtab.k8s.owners import INTERMEDIATE, key_of
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import ObjectReference, Pod

STATUS_DELAY_SECONDS = 3.0  # a kubelet takes a second or two to report that a container ended
_LONGEST_WAIT_SECONDS = 20
_POLL_SECONDS = 0.01
_CONCURRENT_LOOKUPS = 8


class RunPods:
    """Remembers every pod of a run, also once it is deleted. No failure to read them is raised.

    Where pods may be listed but not watched, they are listed in each round.
    """

    def __init__(self, client: Client, namespaces: Sequence[str], now: Callable[[], int]) -> None:
        self._client, self._now = client, now
        paths = [f"/api/v1/namespaces/{each}/pods" for each in namespaces] or ["/api/v1/pods"]
        self._informers = [
            Informer(client, path, api.Pod, observed, changed=self._changed) for path in paths
        ]
        self._owners = OwnerChains(client, keep=lambda item: {"kind": item.get("kind")})
        self._start: int | None = None
        self._histories: dict[str, PodHistory] = {}  # by UID
        self._latest: dict[tuple[str, str], Pod] = {}  # by namespace and name
        self._requests: dict[tuple[str, str, str], RequestHistory] = {}
        self._workloads: dict[tuple[str, ObjectReference], str] = {}  # by a pod's direct owner
        self._new_owners: dict[tuple[str, ObjectReference], Pod] = {}
        self._missed = ""  # why the watch may have missed a status

    async def watch(self) -> None:
        """Follows the pods until the task is cancelled."""
        await together(*(each.run() for each in self._informers))

    async def begin(self) -> None:
        """Waits for the first list of pods. What their statuses show is from before the run."""
        with suppress(TimeoutError):
            await _until(lambda: all(each.synced or each.error for each in self._informers))
        self._start = self._now()
        if not all(each.synced for each in self._informers):
            self._missed = "the pods could not be listed when the run began"
        await self.refresh()

    async def refresh(self) -> None:
        """Lists the pods whose watch is failing, and looks up the workloads of new pods."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                await together(*(self._list(e) for e in self._informers if e.synced and e.error))
                await self._find_workloads()

    async def finish(self) -> None:
        """Waits for the statuses that are still on their way from the kubelets or in the watch."""
        if self._histories:
            await asyncio.sleep(STATUS_DELAY_SECONDS)
        try:
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                await together(*(self._catch_up(each) for each in self._informers if each.synced))
        except TimeoutError:
            self._missed = "the watch of the pods had fallen behind when the run ended"
        await self.refresh()

    def workload(self, namespace: str, name: str, node: str) -> str:
        """Returns the name of a pod's workload, which is guessed if the pod was not read."""
        pod = self._latest.get((namespace, name))
        return self._workload_of(pod) if pod else likely_workload_name(name, node)

    def requests(self, namespace: str, name: str, container: str) -> RequestHistory | None:
        return self._requests.get((namespace, name, container))

    def interruptions(self) -> Iterator[Interruption]:
        for history in self._histories.values():
            yield from history.interruptions(self._workload_of(history.pod))

    def blind_spot(self) -> Note | None:
        """Returns a note on why OOM kills and evictions may have been missed, if they may."""
        error = next(filter(None, (each.error for each in self._informers)), None)
        unreadable = [name for each in self._informers for _, name in each.unreadable()]
        if error:
            cause = _cause(error)
        elif unreadable:
            cause = f"the pod {some_of(unreadable)} could not be read"
        elif any(each.lists > 1 for each in self._informers):
            cause = "the watch of the pods was interrupted"
        elif not (cause := self._missed):
            return None
        listed = all(each.synced for each in self._informers)
        effect = "may have been missed" if listed else "could not be seen"
        return Note("kills-unseen", f"OOM kills and evictions {effect}: {cause}")

    def _changed(
        self, namespace: str, name: str, old: ObservedPod | None, new: ObservedPod | None
    ) -> None:
        if new:
            self._record(new)

    def _record(self, seen: ObservedPod) -> None:
        pod = seen.pod
        if history := self._histories.get(pod.uid):
            history.add(seen, self._start)
        else:
            self._histories[pod.uid] = PodHistory(seen, self._start)
        self._latest[pod.namespace, pod.name] = pod
        for container, requests in seen.requests.items():
            key = pod.namespace, pod.name, container
            self._requests.setdefault(key, RequestHistory(requests)).add(self._now(), requests)
        if (owner := pod.metadata.reference) and (pod.namespace, owner) not in self._workloads:
            self._new_owners[pod.namespace, owner] = pod

    async def _list(self, informer: Informer[ObservedPod]) -> set[str] | None:
        """Records the pods as they are now, and returns their UIDs, or None if the list fails."""
        uids = set()
        try:
            async for page in self._client.pages(informer.path, api.Pod):
                for item in page:
                    uids.add(item.metadata.uid)
                    self._record(observed(item))
        except (SourceError, InputError) as error:
            self._missed = _cause(error)
            return None
        return uids

    async def _catch_up(self, informer: Informer[ObservedPod]) -> None:
        """Lists the pods, and waits until the watch has told how those that are gone ended."""

        def cached() -> set[str]:
            spaces = map(informer.within, informer.namespaces())
            return {each.pod.uid for space in spaces for each in space.values()}

        before = cached()
        if (present := await self._list(informer)) is not None and (gone := before - present):
            await _until(lambda: bool(informer.error) or gone.isdisjoint(cached()))

    async def _find_workloads(self) -> None:
        lookups = (self._find_workload(*key, pod) for key, pod in list(self._new_owners.items()))
        async for _ in as_finished(lookups, _CONCURRENT_LOOKUPS):
            pass

    async def _find_workload(self, namespace: str, owner: ObjectReference, pod: Pod) -> None:
        with suppress(SourceError):  # the next round tries again
            top = (await self._owners.to_workload(namespace, owner))[-1]
            unread = key_of(top).kind in INTERMEDIATE and not await self._owners.get(namespace, top)
            guess = likely_parent(key_of(top), pod.labels) if unread else None
            self._workloads[namespace, owner] = (guess or top).name
            self._new_owners.pop((namespace, owner), None)

    def _workload_of(self, pod: Pod) -> str:
        if not (owner := pod.metadata.reference):
            return likely_workload_name(pod.name, pod.node) if pod.static else pod.name
        known = self._workloads.get((pod.namespace, owner))
        return known or (likely_parent(key_of(owner), pod.labels) or owner).name


def _cause(error: TrimtabError) -> str:
    if isinstance(error, HttpError) and error.status == 403:
        return "that needs `list` and `watch` on pods"
    return str(error)


async def _until(condition: Callable[[], bool]) -> None:
    async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
        while not condition():
            await asyncio.sleep(_POLL_SECONDS)
