"""Sends a step's dry run, write and Event, and turns the API server's errors into Refusals."""

import re
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import SECOND, format_time
from trimtab.cluster.client import writing
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import is_path_segment
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.guard.logic import fields, managed_fields
from trimtab.cluster.guard.logic.ledger import Reservation
from trimtab.cluster.guard.model import ABSENT, Json, Outcome, Ref, Refusal, Result, Step
from trimtab.cluster.lookups import tolerating

_REASONS = {"patch": "Patched", "resize": "Resized", "evict": "Evicted"}
_REASONS |= {"undo": "Undone", "rollback": "RolledBack"}
_LONGEST_MESSAGE = 1000
# Admission answers 403 too, for quotas, LimitRanges and policies.
_RBAC_DENIAL = re.compile(r"cannot \w+ resource")
# From Kubernetes 1.36 the PodResizeValidator admission plugin says this, where the kubelet used to
# mark the resize as Infeasible.
_BEYOND_ALLOCATABLE = "node didn't have enough allocatable resources"
_SOON = 30 * SECOND


def still_to_do(step: Step, live: Json | None) -> tuple[Step, Json]:
    """Returns the step with only the changes that the `live` object lacks, and that object.

    Raises a Refusal if the object is gone, was changed by someone else, or needs no change.
    """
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
    """Sends the step as a dry run, and returns the object as the server would store it."""
    try:
        return await write_with_retries(client, *_request(step, live, dry_run=True), dry_run=True)
    except SourceError as error:
        if writing.has_status(error, 404, 409, 422):  # it may have changed this instant
            still_to_do(step, await find(client, url_of(step.target)))
        if step.action == "resize" and writing.has_status(error, 404):
            message = "this cluster cannot resize pods in place; use a rollout"
            raise Refusal(Outcome.REJECTED, message) from None
        if step.action == "resize" and "cannot be removed" in str(error):
            message = "a running pod cannot lose a request or a limit; replace the pod to drop it"
            raise Refusal(Outcome.REJECTED, message) from None
        raise


async def make(
    client: Client, step: Step, stored: Step, live: Json, recheck: Callable[[Json], Awaitable[None]]
) -> None:
    """Writes a step with retries. Any Refusal but `unknown` means that nothing was changed.

    `stored` is the step as its dry run was admitted. `recheck` sees the object before each retry.
    """
    before, after = await _write(client, step, stored, live, recheck)
    if after and managed_fields.patches_applied_object(step):
        with suppress(SourceError):  # the change is made, and the next apply or undo tries again
            await release_fields(client, step.target, before, after)


async def release_fields(client: Client, target: Ref, before: Json, after: Json) -> None:
    """Hands the fields that trimtab manages in `after` back to their managers in `before`.

    It takes a write of its own, since the server gives every changed field to the writer.
    """
    backoff, path = writing.ApiBackoff(), url_of(target)
    live: Json | None = after
    while live and live["metadata"]["uid"] == target.uid:
        if (entries := managed_fields.without_trimtab_entry(before, live)) is None:
            return
        values = {"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]}
        patch = [{"op": "replace", "path": f"/metadata/{k}", "value": v} for k, v in values.items()]
        try:
            await writing.write(client, "PATCH", path, patch)
            return
        except SourceError as error:
            await backoff.wait_or_raise(error)
        live = await find(client, path)


async def _write(
    client: Client, step: Step, stored: Step, live: Json, recheck: Callable[[Json], Awaitable[None]]
) -> tuple[Json, Json | None]:
    """Writes a step for `make`, and returns its target as it was before and after the write."""
    backoff, in_doubt = writing.ApiBackoff(), False
    try:
        while True:
            try:
                return live, await writing.write(client, *_request(step, live, dry_run=False))
            except SourceError as error:
                if is_pdb_refusal(error):
                    raise
                in_doubt = in_doubt or writing.may_have_applied(error)
                if writing.has_status(error, 404, 422):  # perhaps because it has changed
                    still_to_do(step, await find(client, url_of(step.target)))
                await backoff.wait_or_raise(error)
                seen = await find(client, url_of(step.target))
                if in_doubt and _has_landed(stored, seen):
                    return live, seen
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


async def leave_event(client: Client, result: Result, reservation: Reservation) -> None:
    _, now, run, purpose = reservation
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
    with tolerating(409):  # an earlier try has landed
        path = f"/api/v1/namespaces/{target.namespace or 'default'}/events"
        await write_with_retries(client, "POST", path, event)


def _shown(value: object) -> str:
    return "none" if value is ABSENT else str(value)


def url_of(ref: Ref) -> str:
    scope = () if ref.resource == "nodes" and not ref.namespace else ("namespaces", ref.namespace)
    parts = [*ref.api_version.split("/", 1), *scope, ref.resource, ref.name]
    if not is_path_segment(*parts):
        raise Refusal(Outcome.REJECTED, f"{ref} is not an object's name; plan again")
    root = "/apis/" if "/" in ref.api_version else "/api/"
    return root + "/".join(quote(part, safe="") for part in parts)


async def find(client: Client, path: str, *, or_forbidden: bool = False) -> Json | None:
    """Gets an object. Returns None after a 404 or, with `or_forbidden`, a 403."""
    with tolerating(403, 404) if or_forbidden else tolerating(404):
        return await client.get(path, Json)
    return None


def is_pdb_refusal(error: SourceError) -> bool:
    """Whether a PDB refused an eviction. Only the message tells that from a failing server."""
    return isinstance(error, HttpError) and (
        error.status in (429, 500) and bool(re.search("disruption ?budget", error.detail, re.I))
    )


async def write_with_retries(
    client: Client, method: str, path: str, body: object, *, dry_run: bool = False
) -> Json:
    """Writes with retries. Use it only for a write that is safe to repeat unchanged."""
    backoff = writing.ApiBackoff()
    while True:
        try:
            return await writing.write(client, method, path, body, dry_run=dry_run)
        except SourceError as error:
            if is_pdb_refusal(error) or (method != "PATCH" and writing.has_status(error, 409)):
                raise
            await backoff.wait_or_raise(error)


def refusal_for(error: SourceError) -> Refusal:
    if not isinstance(error, HttpError):
        return Refusal(Outcome.UNREACHABLE, str(error), _SOON)
    detail = error.detail.rstrip(".")
    if is_pdb_refusal(error):
        return Refusal(Outcome.DISRUPTION_BUDGET, f"{detail}; wait, or relax the budget", _SOON)
    if writing.is_transient(error):
        return Refusal(Outcome.UNREACHABLE, f"{detail} ({error.status}); try again", _SOON)
    if error.status == 401:
        return Refusal(Outcome.FORBIDDEN, str(error))
    if error.status == 403 and _BEYOND_ALLOCATABLE in detail:
        return Refusal(Outcome.INFEASIBLE, f"the API server says: {detail}; replace the pod")
    if error.status == 403 and _RBAC_DENIAL.search(detail):
        return Refusal(Outcome.FORBIDDEN, f"{detail}; ask for that permission")
    return Refusal(Outcome.REJECTED, f"the API server says: {detail}")


@contextmanager
def as_refusal() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise refusal_for(error) from None
