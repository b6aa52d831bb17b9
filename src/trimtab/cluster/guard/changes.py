"""The write of one step, made atomic with its precondition, and the Event that tells of it."""

import secrets
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import ApiBackoff, has_status, may_have_applied, write
from trimtab.cluster.guard.api import find, is_budget_refusal, refusal_for, url_of, write_patiently
from trimtab.cluster.guard.logic import fields
from trimtab.cluster.guard.logic.ledger import Booking
from trimtab.cluster.guard.model import Json, Refusal
from trimtab.cluster.guard.plan import ABSENT, Outcome, Result, Step

_REASONS = {"patch": "Patched", "resize": "Resized", "evict": "Evicted"}
_REASONS |= {"undo": "Undone", "rollback": "RolledBack"}
_LONGEST_MESSAGE = 1000


def still_to_do(step: Step, live: Json | None) -> tuple[Step, Json]:
    if not live or live["metadata"]["uid"] != step.target.uid:
        raise Refusal(Outcome.GONE, "it has been deleted or replaced")
    if live["metadata"].get("deletionTimestamp"):
        raise Refusal(Outcome.GONE, "it is being deleted")
    changes = fields.outstanding(step, live)
    if step.action != "evict" and not changes:
        raise Refusal(Outcome.ALREADY_DONE)
    node = fields.map_at(live, "spec").get("nodeName", "") if step.target.kind == "Pod" else ""
    return replace(step, changes=changes, node=node or step.node), live


def _request(step: Step, live: Json, *, dry_run: bool) -> tuple[str, str, object]:
    target, path = step.target, url_of(step.target)
    if step.action == "evict":
        options: Json = {"preconditions": {"uid": target.uid}, "dryRun": ["All"] * dry_run}
        if step.grace_seconds is not None:
            options |= {"gracePeriodSeconds": step.grace_seconds}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
        return "POST", f"{path}/eviction", eviction | {"metadata": {"name": target.name}}
    patch = fields.json_patch(live, step.changes)
    if not dry_run:  # the server answers 409 unless the object is still the one that was checked
        version = live["metadata"]["resourceVersion"]
        patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
    if target.kind == "Node" and step.changes[0].path[0] == "status":
        path += "/status"
    return "PATCH", path + "/resize" * (step.action == "resize"), patch


async def try_dry_run(client: Client, step: Step, live: Json) -> Json:
    """The object as the server would store it."""
    try:
        return await write_patiently(client, *_request(step, live, dry_run=True), dry_run=True)
    except SourceError as error:
        if has_status(error, 404, 409, 422):  # it may have changed this instant
            still_to_do(step, await find(client, url_of(step.target)))
        if step.action == "resize" and has_status(error, 404):
            message = "this cluster cannot resize pods in place; use a rollout"
            raise Refusal(Outcome.REJECTED, message) from None
        if step.action == "resize" and "cannot be removed" in str(error):
            message = "a running pod cannot lose a request or a limit; replace the pod to drop it"
            raise Refusal(Outcome.REJECTED, message) from None
        raise


async def make(
    client: Client, step: Step, stored: Step, live: Json, recheck: Callable[[Json], Awaitable[None]]
) -> None:
    """`stored` is the step as rehearsed, and `recheck` sees the object before each further try.

    Any Refusal but `unknown` means that nothing was changed.
    """
    patience, in_doubt = ApiBackoff(), False
    try:
        while True:
            try:
                await write(client, *_request(step, live, dry_run=False))
                return
            except SourceError as error:
                if is_budget_refusal(error):
                    raise
                in_doubt = in_doubt or may_have_applied(error)
                if has_status(error, 404, 422):  # perhaps because it has changed
                    still_to_do(step, await find(client, url_of(step.target)))
                await patience.wait_or_raise(error)
                seen = await find(client, url_of(step.target))
                if in_doubt and _has_landed(stored, seen):
                    return
                step, live = still_to_do(step, seen)
                await recheck(live)
    except (SourceError, Refusal) as error:
        refusal = error if isinstance(error, Refusal) else refusal_for(error)
        if in_doubt:
            message = f"the change may have landed; run this again to find out ({refusal.message})"
            raise Refusal(Outcome.UNKNOWN, message, refusal.retry_after) from None
        raise refusal from None


def _has_landed(stored: Step, seen: Json | None) -> bool:
    try:
        still_to_do(stored, seen)
    except Refusal as end:
        return end.outcome == (Outcome.GONE if stored.action == "evict" else Outcome.ALREADY_DONE)
    return False


async def leave_event(client: Client, result: Result, booking: Booking) -> None:
    _, now, run, purpose = booking
    step, target = result.step, result.step.target
    reason = _REASONS[step.action if purpose == "apply" else purpose] if result.ok else "Failed"
    changes = (
        f"{fields.spelled(each.path)} {_shown(each.old)} -> {_shown(each.new)}"
        for each in step.changes
    )
    parts = [f"run {run}", result.message, step.reason, *changes]
    event = {
        "metadata": {"name": f"trimtab.{secrets.token_hex(8)}"},
        "involvedObject": {
            "apiVersion": target.api_version,
            **{name: getattr(target, name) for name in ("kind", "namespace", "name", "uid")},
        },
        "type": "Normal" if result.ok and purpose != "rollback" else "Warning",
        "reason": f"Trimtab{reason}",
        "message": "; ".join(filter(None, parts))[:_LONGEST_MESSAGE],
        "source": {"component": "trimtab"},
        "firstTimestamp": format_time(now),
        "lastTimestamp": format_time(now),
        "count": 1,
    }
    try:
        path = f"/api/v1/namespaces/{target.namespace or 'default'}/events"
        await write_patiently(client, "POST", path, event)
    except SourceError as error:
        if not has_status(error, 409):  # an earlier try has landed
            raise


def _shown(value: object) -> str:
    return "none" if value is ABSENT else str(value)
