"""Chooses the namespaces of a command that was given no -n, by what the user may read."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from trimtab.base.notes import Note, some_of
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.snapshot.kinds import PODS, Kind
from trimtab.k8s.wire import schema as api

_CONCURRENT_LISTS = 6
NARROWED = "Only the context's namespace"  # how the note on falling back begins


class NamespaceScope(NamedTuple):
    """The namespaces that a command covers, with a note if they are fewer than its default."""

    namespaces: Sequence[str]  # empty means all
    notes: tuple[Note, ...] = ()


def context_namespace(client: Client) -> str:
    """Returns the namespace that kubectl would use without -n."""
    return client.access.namespace or "default"


async def choose_scope(
    client: Client,
    asked: Sequence[str],
    *,
    everywhere: bool,
    kind: Kind = PODS,
    default: str | None = None,
) -> NamespaceScope:
    """Returns the namespaces to read `kind` in. `asked` is -n, and `everywhere` is -A.

    With neither, a command covers its `default` namespace, or else all of them. A user who may not
    list `kind` there gets the context's namespace. In place of all namespaces, one who may list the
    Namespaces gets each that is readable. If nothing is readable the default stays, so that the
    command reports the refusal in its own words.
    """
    if asked or everywhere:
        return NamespaceScope(asked)
    usual = NamespaceScope([default] if default else [])
    if await _list_status(client, kind, default) != 403:
        return usual  # The command's own request reports any other failure.
    listed = None if default else await _namespace_names(client)
    names = [context_namespace(client)] if listed is None else listed
    slots = asyncio.Semaphore(_CONCURRENT_LISTS)

    async def is_readable(name: str) -> bool:
        async with slots:
            return await _list_status(client, kind, name) == 200

    allowed = await together(*map(is_readable, names))
    readable = [name for name, each in zip(names, allowed, strict=True) if each]
    if not readable:
        return usual
    needs = f"`list` on {kind.resource}"
    if listed is None:
        rest = f"{default} needs {needs}" if default else "finding more needs `list` on namespaces"
        message = f"{NARROWED}, {names[0]}, is read: {rest}. Name others with -n."
    elif len(readable) < len(names):
        message = f"Only {some_of(readable)} can be read: the other namespaces need {needs}."
    else:
        return NamespaceScope(readable)
    return NamespaceScope(readable, (Note("skipped-check", message),))


async def _list_status(client: Client, kind: Kind, namespace: str | None) -> int:
    try:
        await client.get(kind.path(namespace), msgspec.Raw, [("limit", "1")])
    except HttpError as error:
        return error.status
    return 200


async def _namespace_names(client: Client) -> list[str] | None:
    with tolerating(403, 404):
        return [each.metadata.name for each in await client.list("/api/v1/namespaces", api.Object)]
    return None
