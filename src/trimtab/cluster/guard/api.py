"""Reads and writes objects by their Ref, and turns the API server's errors into outcomes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from trimtab.base.errors import SourceError
from trimtab.base.times import SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import is_path_segment
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.client.writing import ApiBackoff, has_status, is_transient, write
from trimtab.cluster.guard.model import Json, Refusal
from trimtab.cluster.guard.plan import Outcome, Ref

# Admission answers 403 too, for quotas, LimitRanges and policies.
_NO_RIGHT = re.compile(r"cannot \w+ resource")
_SOON = 30 * SECOND


def url_of(ref: Ref) -> str:
    scope = () if ref.resource == "nodes" and not ref.namespace else ("namespaces", ref.namespace)
    parts = [*ref.api_version.split("/", 1), *scope, ref.resource, ref.name]
    if not is_path_segment(*parts):
        raise Refusal(Outcome.REJECTED, f"{ref} is not an object's name; plan again")
    root = "/apis/" if "/" in ref.api_version else "/api/"
    return root + "/".join(quote(part, safe="") for part in parts)


async def find(client: Client, path: str, *, or_forbidden: bool = False) -> Json | None:
    try:
        return await client.get(path, dict[str, Any])
    except HttpError as error:
        if error.status == 404 or (error.status == 403 and or_forbidden):
            return None
        raise


def is_budget_refusal(error: SourceError) -> bool:
    """Whether a PDB refused it. Only the message tells that from a busy or broken server."""
    return isinstance(error, HttpError) and (
        error.status in (429, 500) and bool(re.search("disruption ?budget", error.detail, re.I))
    )


async def write_patiently(
    client: Client, method: str, path: str, body: object, *, dry_run: bool = False
) -> Json:
    """Writes with retries. Use it only for a write that is safe to repeat unchanged."""
    patience = ApiBackoff()
    while True:
        try:
            return await write(client, method, path, body, dry_run=dry_run)
        except SourceError as error:
            if is_budget_refusal(error) or (method != "PATCH" and has_status(error, 409)):
                raise
            await patience.wait_or_raise(error)


def refusal_for(error: SourceError) -> Refusal:
    if not isinstance(error, HttpError):
        return Refusal(Outcome.UNREACHABLE, str(error), _SOON)
    detail = error.detail.rstrip(".")
    if is_budget_refusal(error):
        return Refusal(Outcome.DISRUPTION_BUDGET, f"{detail}; wait, or relax the budget", _SOON)
    if is_transient(error):
        return Refusal(Outcome.UNREACHABLE, f"{detail} ({error.status}); try again", _SOON)
    if error.status == 401:
        return Refusal(Outcome.FORBIDDEN, str(error))
    if error.status == 403 and _NO_RIGHT.search(detail):
        return Refusal(Outcome.FORBIDDEN, f"{detail}; ask for that right")
    return Refusal(Outcome.REJECTED, f"the API server says: {detail}")


@contextmanager
def as_refusal() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise refusal_for(error) from None
