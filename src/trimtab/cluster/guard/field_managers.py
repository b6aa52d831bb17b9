"""Gives up the fields that an earlier run left to trimtab's field manager."""

from collections.abc import Iterable

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.logic import managed_fields
from trimtab.cluster.guard.model import Ref, Step
from trimtab.cluster.guard.writes import find, release_fields, url_of


async def release_kept_fields(
    client: Client, steps: Iterable[Step], *, dry_run: bool = False
) -> list[Ref]:
    """Gives up the fields that trimtab still manages in the targets of earlier steps.

    Returns the objects that had any. A run leaves them if it is killed between its two writes.
    No value changes, so none of the guard's rules applies.
    """
    found = []
    for target in dict.fromkeys(
        step.target for step in steps if managed_fields.patches_applied_object(step)
    ):
        live = await find(client, url_of(target), or_forbidden=True)
        if (
            live
            and live["metadata"]["uid"] == target.uid
            and managed_fields.without_trimtab_entry(live, live)
        ):
            found.append(target)
            if not dry_run:
                await release_fields(client, target, live, live)
    return found
