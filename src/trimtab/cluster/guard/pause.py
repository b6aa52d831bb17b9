"""Reads and sets a pause: a ConfigMap that stops every step in the cluster or in a namespace."""

from contextlib import suppress

from msgspec import Struct

from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import has_status, server_time
from trimtab.cluster.guard.model import STATE_NAMESPACE, Json, Outcome, Refusal
from trimtab.cluster.guard.state import VERSION, StateConfigMap, config_maps, decode
from trimtab.cluster.guard.writes import find
from trimtab.cluster.lookups import tolerating

_NAME = "trimtab-pause"
_CLUSTER_NAME = "trimtab-cluster-pause"
# For informers: each pause's collection and name and, for the cluster's, the namespace it is in.
PAUSE_CONFIG_MAPS = (
    (config_maps(None), _NAME, None),
    (config_maps(STATE_NAMESPACE), _CLUSTER_NAME, STATE_NAMESPACE),
)


class _Pause(Struct, frozen=True):
    version: int
    since: int
    reason: str = ""


def pause_config_map(client: Client, namespace: str | None) -> StateConfigMap[_Pause]:
    """Returns the ConfigMap that pauses a namespace or, for None, the whole cluster."""
    name = _NAME if namespace else _CLUSTER_NAME
    return StateConfigMap(client, namespace or STATE_NAMESPACE, name, "pause", _Pause)


def refusal(item: Json, namespace: str | None) -> Refusal:
    """Builds the Refusal for a pause ConfigMap, which takes effect even if its data is damaged."""
    details = ""
    with suppress(Refusal, OverflowError):
        stored = decode(item, _Pause)
        details = f" since {format_time(stored.since)}" + (stored.reason and f" ({stored.reason})")
    where, flag = (namespace, f" -n {namespace}") if namespace else ("this cluster", "")
    message = f"trimtab is paused in {where}{details}; `trimtab resume{flag}` ends that"
    return Refusal(Outcome.PAUSED, message)


async def set_pause(client: Client, namespace: str | None, reason: str) -> None:
    now = await server_time(client)

    def edit(before: _Pause | None) -> _Pause:
        before = before or _Pause(VERSION, now)
        return _Pause(VERSION, before.since, reason or before.reason)

    try:
        with suppress(Refusal):  # a damaged pause ConfigMap still pauses
            await pause_config_map(client, namespace).change(edit)
    except SourceError as error:
        if namespace and has_status(error, 404):
            raise InputError(f"there is no namespace {namespace}; check -n and --context") from None
        raise


async def is_cluster_paused(client: Client) -> bool:
    return bool(await find(client, pause_config_map(client, None).path, or_forbidden=True))


async def paused_namespaces(client: Client) -> list[str]:
    """Lists the paused namespaces. The list is empty for a user who may not list all ConfigMaps."""
    with tolerating(403):
        items = await client.list(config_maps(None), Json, field_selector=f"metadata.name={_NAME}")
        return [item["metadata"]["namespace"] for item in items]
    return []
