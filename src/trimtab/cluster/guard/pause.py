"""The switch that stops every step, in the whole cluster or in one namespace."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import has_status, server_time
from trimtab.cluster.guard.api import find
from trimtab.cluster.guard.model import STATE_NAMESPACE, Json, Refusal
from trimtab.cluster.guard.plan import Outcome
from trimtab.cluster.guard.state import VERSION, Stored, config_maps, decode

_NAME = "trimtab-pause"
_CLUSTER_NAME = "trimtab-cluster-pause"
# To watch: a collection, a name, and the one namespace from which it pauses all the others.
SWITCHES = (
    (config_maps(None), _NAME, None),
    (config_maps(STATE_NAMESPACE), _CLUSTER_NAME, STATE_NAMESPACE),
)


class _Pause(Struct, frozen=True):
    version: int
    since: int
    reason: str = ""


def switch(client: Client, namespace: str | None) -> Stored[_Pause]:
    """Without a namespace, the whole cluster's."""
    name = _NAME if namespace else _CLUSTER_NAME
    return Stored(client, namespace or STATE_NAMESPACE, name, "pause", _Pause)


def refusal(item: Json, namespace: str | None) -> Refusal:
    """The ConfigMap pauses by being there, whatever it holds."""
    details = ""
    with suppress(Refusal, OverflowError):
        stored = decode(item, _Pause)
        details = f" since {format_time(stored.since)}" + (stored.reason and f" ({stored.reason})")
    where, flag = (namespace, f" -n {namespace}") if namespace else ("this cluster", "")
    message = f"trimtab is paused in {where}{details}; `trimtab resume{flag}` ends that"
    return Refusal(Outcome.PAUSED, message)


async def pause(client: Client, namespace: str | None, reason: str) -> None:
    now = await server_time(client)

    def edit(before: _Pause | None) -> _Pause:
        before = before or _Pause(VERSION, now)
        return _Pause(VERSION, before.since, reason or before.reason)

    try:
        with suppress(Refusal):  # one that cannot be read pauses all the same
            await switch(client, namespace).change(edit)
    except SourceError as error:
        if namespace and has_status(error, 404):
            raise InputError(f"there is no namespace {namespace}; check -n and --context") from None
        raise


async def is_cluster_paused(client: Client) -> bool:
    return bool(await find(client, switch(client, None).path, or_forbidden=True))


async def paused_namespaces(client: Client) -> list[str]:
    """None are found without the right to list every ConfigMap."""
    try:
        items = await client.list(
            config_maps(None), dict[str, Any], field_selector=f"metadata.name={_NAME}"
        )
    except SourceError as error:
        if has_status(error, 403):
            return []
        raise
    return [item["metadata"]["namespace"] for item in items]
