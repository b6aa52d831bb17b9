"""Reads and sets a pause: a ConfigMap that stops every step in the cluster or in a namespace."""

from contextlib import suppress

from msgspec import Struct

from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.writing import has_status, server_time
from trimtab.cluster.guard import location, roles
from trimtab.cluster.guard.model import Json, Outcome, Refusal
from trimtab.cluster.guard.state import VERSION, StateConfigMap, config_maps, decode
from trimtab.cluster.guard.writes import find
from trimtab.cluster.lookups import tolerating

NAMESPACE_PAUSE = "trimtab-pause"
CLUSTER_PAUSE = roles.CLUSTER_PAUSE


class _Pause(Struct, frozen=True):
    version: int
    since: int
    reason: str = ""


def pause_config_map(client: Client, namespace: str | None) -> StateConfigMap[_Pause]:
    """Returns the ConfigMap that pauses a namespace or, for None, the cluster from kube-system."""
    name = NAMESPACE_PAUSE if namespace else CLUSTER_PAUSE
    return StateConfigMap(client, namespace or location.DEFAULT_NAMESPACE, name, "pause", _Pause)


async def _config_maps(client: Client, namespace: str | None) -> list[StateConfigMap[_Pause]]:
    """Lists the ConfigMaps of which any one pauses a namespace or, for None, the whole cluster."""
    places = [namespace] if namespace else await location.state_namespaces(client)
    return [pause_config_map(client, namespace).moved_to(each) for each in places]


async def check(client: Client, namespace: str | None) -> None:
    """Raises a Refusal if the cluster or `namespace` is paused.

    Pausing the cluster lets everyone read its pause, so a 403 means that it was never paused. For
    a namespace's pause, the 403 is raised.
    """
    if item := await _cluster_pause(client):
        raise refusal(item, None)
    if namespace and (item := await find(client, pause_config_map(client, namespace).path)):
        raise refusal(item, namespace)


async def _cluster_pause(client: Client) -> Json | None:
    for config_map in await _config_maps(client, None):
        if item := await find(client, config_map.path, or_forbidden=True):
            return item
    return None


def refusal(item: Json, namespace: str | None) -> Refusal:
    """Builds the Refusal for a pause ConfigMap, which takes effect even if its data is damaged."""
    where, flag = (namespace, f" -n {namespace}") if namespace else ("this cluster", "")
    message = f"trimtab is paused in {where}{_details(item)}; `trimtab resume{flag}` ends that"
    return Refusal(Outcome.PAUSED, message)


def _details(item: Json) -> str:
    """Gives a pause's start and reason, to follow the word "paused" in a sentence."""
    with suppress(Refusal, OverflowError):
        stored = decode(item, _Pause)
        return f" since {format_time(stored.since)}" + (stored.reason and f" ({stored.reason})")
    return ""


async def set_pause(client: Client, namespace: str | None, reason: str) -> None:
    """Pauses a namespace or, for None, the cluster. It fails unless that stops every user."""
    now = await server_time(client)

    def edit(before: _Pause | None) -> _Pause:
        before = before or _Pause(VERSION, now)
        return _Pause(VERSION, before.since, reason or before.reason)

    stored = pause_config_map(client, namespace)
    if not namespace:
        stored = stored.moved_to(await location.StateLocation(client).writable(stored, create=True))
    try:
        with suppress(Refusal):  # a damaged pause ConfigMap still pauses
            await stored.change(edit)
    except SourceError as error:
        if namespace and has_status(error, 404):
            raise InputError(f"there is no namespace {namespace}; check -n and --context") from None
        raise
    if not namespace:
        await _bind_everyone(client, stored.namespace)


async def _bind_everyone(client: Client, state_namespace: str) -> None:
    try:
        await roles.let_users_read(client)
    except SourceError as error:
        cause = error.detail if isinstance(error, HttpError) else str(error)
        raise SourceError(
            "the pause is set, but it does not stop users who may not read the ConfigMap "
            f"{state_namespace}/{CLUSTER_PAUSE}, and granting that to everyone failed ({cause}); "
            "have a cluster administrator run `trimtab pause`, or pause their namespaces with -n"
        ) from None
    await location.record_state_namespace(client, state_namespace)


async def end_pause(client: Client, namespace: str | None) -> list[str]:
    """Ends the pause of a namespace or, for None, the cluster, and describes what it ended."""
    return [
        f"{namespace or 'The cluster'} had been paused{_details(item)}."
        for each in await _config_maps(client, namespace)
        # A cluster that denies writes in kube-system also denies deleting what is not there.
        if (item := await find(client, each.path)) and await each.delete()
    ]


async def is_cluster_paused(client: Client) -> bool:
    return bool(await _cluster_pause(client))


async def paused_namespaces(client: Client) -> list[str]:
    """Lists the paused namespaces. The list is empty for a user who may not list all ConfigMaps."""
    with tolerating(403):
        named = f"metadata.name={NAMESPACE_PAUSE}"
        items = await client.list(config_maps(None), Json, field_selector=named)
        return [item["metadata"]["namespace"] for item in items]
    return []
