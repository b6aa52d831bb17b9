"""Gives pods under hourly CPU the daily figure, for `trimtab operator release`."""

import asyncio
from collections.abc import Callable

from trimtab.base.errors import SourceError
from trimtab.base.notes import some_of
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.leadership import take_over_lease
from trimtab.cluster.guard.model import Outcome, Result, Rules
from trimtab.cluster.guard.publishing import path_of
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.k8s.crds.automation import AutomationStatus, read_status
from trimtab.k8s.crds.recommendations import RecommendationObject
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload
from trimtab.operator.automation.logic.daily_cpu import daily_cpu_steps

_Statuses = dict[str, dict[str | None, AutomationStatus]]  # by namespace and workload UID


async def release(access: Access, lease: tuple[str, str], say: Callable[[str], None]) -> None:
    """Stops the operator by taking its Lease, then resizes the pods, or raises SourceError."""
    async with Client(access) as client:
        if not await _automated(client):
            return
        if seconds := await take_over_lease(client, *lease):
            say(f"took the Lease; waiting {seconds}s for its holder to stop")
            await asyncio.sleep(seconds)
        statuses = await _automated(client)  # the operator may have changed them meanwhile
        hourly = [n for n, own in statuses.items() if any(s.owes_daily_cpu for s in own.values())]
        if not hourly:
            return
        snapshot, refused = await read_snapshot(client, hourly), {}
        reader, guard = LiveWorkloadReader(client), Guard(client, Rules())
        for namespace in snapshot.namespaces:
            for workload in namespace.workloads:
                status = statuses[namespace.name].get(workload.uid)
                if not (status and status.owes_daily_cpu):
                    continue
                await take_over_lease(client, *lease)  # renews it, as many pods take minutes
                for result in await _give_back(reader, guard, status, workload, namespace):
                    if result.outcome == Outcome.DONE:
                        say(f"gave {result.step.target} its daily CPU")
                    elif not (result.ok or result.outcome == Outcome.GONE):
                        refused[str(result.step.target)] = result.message
    if refused:
        names = sorted(refused)
        raise SourceError(f"hourly CPU remains on {some_of(names)}: {refused[names[0]]}")
    if not snapshot.complete:
        problems = "; ".join(note.message for note in snapshot.notes)
        raise SourceError(f"hourly CPU may remain, as not every workload was read: {problems}")


async def _give_back(
    reader: LiveWorkloadReader,
    guard: Guard,
    status: AutomationStatus,
    workload: Workload,
    namespace: Namespace,
) -> list[Result]:
    live = (await reader.read_workloads(namespace, [workload])).get(workload.key)
    steps = list(daily_cpu_steps(status, workload, namespace, live)) if live else []
    return await guard.adjust(steps, "give-back")


async def _automated(client: Client) -> _Statuses:
    """Reads every `status.automation`. The chart grants that only where automation has been on."""
    found: _Statuses = {}
    try:
        async for page in client.pages(path_of("recommendations"), RecommendationObject):
            for each in page:
                if status := read_status(bytes(each.status.automation)):
                    found.setdefault(each.metadata.namespace, {})[each.spec.workload.uid] = status
    except HttpError as error:
        if error.status not in (403, 404):
            raise
    return found
