"""Runs the commands `undo`, `pause` and `resume`."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import some_of
from trimtab.base.tasks import run as run_async
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.field_managers import release_kept_fields
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.location import may_write_state
from trimtab.cluster.guard.logic.runs import (
    MemoryInUse,
    inverses,
    lowered_limits,
    own_runs,
    to_undo,
)
from trimtab.cluster.guard.logic.sequence import is_settled
from trimtab.cluster.guard.model import Ref, Result, Rules, Run
from trimtab.cluster.guard.pause import (
    end_pause,
    is_cluster_paused,
    paused_namespaces,
    set_pause,
)
from trimtab.cluster.options import ClusterOptions
from trimtab.cluster.permissions import user_name
from trimtab.features.apply.options import UndoOptions
from trimtab.features.apply.readers.memory import memory_in_use

_LONGEST_REASON = 500


@asynccontextmanager
async def _connected(options: ClusterOptions) -> AsyncIterator[tuple[Client, list[str]]]:
    namespaces = options.namespaces()
    async with Client(load_access(options.kubeconfig, options.context)) as client:
        try:
            yield client, namespaces
        except HttpError as error:
            if error.status != 403:
                raise
            advice = "ask for that permission" if namespaces else "name your own namespace with -n"
            raise SourceError(f"{error.detail}; {advice}") from None


async def _check_scope(client: Client, options: ClusterOptions) -> None:
    """Raises a 403 for -A where the guard would find only the context's namespace's runs."""
    if options.all_namespaces:
        await client.get("/api/v1/configmaps", dict, [("limit", "1")])


def list_runs(options: ClusterOptions) -> list[Run]:
    async def work() -> list[Run]:
        async with _connected(options) as (client, namespaces):
            await _check_scope(client, options)
            return await Guard(client, Rules()).runs(namespaces)

    return run_async(work())


class Undo(NamedTuple):
    """The preview or the results of undoing a run. `run` is None if no run is on record."""

    run: Run | None
    earlier: Run | None = None  # the user's newest earlier run that is still in effect
    results: Sequence[Result] = ()
    carried_out: bool = False  # otherwise the results are a preview


def undo(
    options: UndoOptions,
    name: str | None,
    agreed: Callable[[Undo], bool],
    waiting: Callable[[Ref], None],
) -> Undo:
    """Previews the undo of a run, and carries it out if `agreed` accepts the preview.

    `agreed` is called outside the event loop, as it may prompt the user.
    """
    rules = Rules.of(options)

    async def work(shown: Undo | None) -> Undo:
        async with _connected(options) as (client, namespaces):
            await _check_scope(client, options)
            guard = Guard(client, rules)
            runs = await guard.runs(namespaces)
            user = await user_name(client) or ""
            own = own_runs(runs, user, shares_state=await may_write_state(client))
            if not (run := _chosen(runs, own, shown.run.name if shown and shown.run else name)):
                return Undo(None)
            if shown and shown.run and not {r.id for r in run.records} <= _ids(shown.run):
                raise SourceError(f"run {run.name} is still going; stop it, then undo it")
            before = [each for each in runs[: runs.index(run)] if each in own and to_undo(each)]
            memory = await _memory_for_undo(client, run)
            results = await guard.undo(run, runs, memory=memory, dry_run=not shown, waiting=waiting)
            if shown or not (results or options.dry_run):
                await release_kept_fields(client, [each.step for each in run.records])
            return Undo(run, before[-1] if before else None, results, shown is not None)

    preview = run_async(work(None))
    return run_async(work(preview)) if agreed(preview) else preview


async def _memory_for_undo(client: Client, run: Run) -> MemoryInUse:
    nodes: dict[str, dict[str, str]] = defaultdict(dict)
    for step in (step for record in to_undo(run) for step in inverses(record.step)):
        if any(lowered_limits(step)):
            nodes[step.target.namespace][step.target.name] = step.node
    return {
        (namespace, *container): used
        for namespace, pods in nodes.items()
        for container, used in (await memory_in_use(client, namespace, pods)).items()
    }


def _ids(run: Run) -> set[str]:
    return {record.id for record in run.records}


def _chosen(runs: Sequence[Run], own: Sequence[Run], name: str | None) -> Run | None:
    """Returns the named run, or else the user's last even if undone. None if there is no run."""
    if name is None:
        found, others = _revertible(own), _revertible(runs)
        if others and not found:
            last = others[-1]
            maker = f"was made by {last.user}" if last.user else "does not say who made it"
            advice = f"The last one, {last.name}, {maker}; to undo that one, name it"
            raise SourceError(last.damage or f"you have no run on record. {advice}")
    elif not (found := [run for run in runs if run.name == name.strip()]):
        raise InputError(f"there is no run {name[:80]!r}; see `trimtab undo --list`, and check -n")
    if found and found[-1].damage:
        raise SourceError(found[-1].damage)
    return found[-1] if found else None


def _revertible(runs: Sequence[Run]) -> list[Run]:
    """Leaves out the runs that only evicted. A damaged run may have done more."""
    return [run for run in runs if run.damage or any(r.step.changes for r in run.records)]


def is_complete(results: Sequence[Result]) -> bool:
    return all(map(is_settled, results))


def would_write(results: Sequence[Result]) -> bool:
    """Whether the undo would write anything, if only to mark a record as undone."""
    return any(map(is_settled, results))


def pause(options: ClusterOptions, reason: str) -> str:
    if len(reason) > _LONGEST_REASON:
        raise InputError(f"--reason is over {_LONGEST_REASON} characters; shorten it")

    async def work() -> str:
        async with _connected(options) as (client, namespaces):
            for scope in _scopes(namespaces):
                await set_pause(client, scope, reason.encode(errors="replace").decode())
            flags = "".join(f" -n {each}" for each in namespaces)
            return f"Paused in {_where(client, namespaces)}, until `trimtab resume{flags}`."

    return run_async(work())


def resume(options: ClusterOptions) -> list[str]:
    async def work() -> list[str]:
        async with _connected(options) as (client, namespaces):
            ended = [text for each in _scopes(namespaces) for text in await end_pause(client, each)]
            verb = "Resumed in" if ended else "There was no pause for"
            lines = [f"{verb} {_where(client, namespaces)}.", *ended]
            if namespaces:
                if await is_cluster_paused(client):
                    lines.append("The whole cluster is still paused; `trimtab resume` ends that.")
            elif still := await paused_namespaces(client):
                lines.append(f"Still paused: {some_of(still)}. Name them with -n to resume.")
            return lines

    return run_async(work())


def _scopes(namespaces: Sequence[str]) -> Sequence[str | None]:
    return namespaces or [None]


def _where(client: Client, namespaces: Sequence[str]) -> str:
    scope = ", ".join(namespaces) or "the whole cluster"
    return f"{scope} (context {client.access.context})" if client.access.context else scope
