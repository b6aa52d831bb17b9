"""Writes to the API server, and decides which failures to retry. Only the guard may import this."""

import asyncio
import random
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.times import to_millis
from trimtab.cluster.client.api import BACKOFF_SECONDS, Client, retry_delay
from trimtab.cluster.client.failures import HttpError, Unreachable
from trimtab.cluster.client.http import read_body

_MAX_REPLY_BYTES = 16 * 2**20
_MOST_CONFLICTS = 30


async def write(
    client: Client, method: str, path: str, body: object, *, dry_run: bool = False
) -> dict[str, Any]:
    """Sends one write, without retries, and returns the reply. A PATCH is a JSON patch."""
    media = "application/json-patch+json" if method == "PATCH" else "application/json"
    params = [("dryRun", "All")] * dry_run + [("fieldManager", "trimtab")] * (method != "DELETE")
    headers = {"Content-Type": media, "Accept": "application/json"}
    check = client.fence.check if client.fence else None
    if check:
        check()
    async with client.request(
        method, path, params=params, headers=headers, body=msgspec.json.encode(body), check=check
    ) as response:
        reply = await read_body(response, _MAX_REPLY_BYTES)
    try:
        return msgspec.json.decode(reply, type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise Unreachable(f"the reply from {client.url}{path} is not JSON; try again") from None


async def server_time(client: Client) -> int:
    """Returns the API server's time in Unix ms, to the second, as a clock that all copies share."""
    backoff = ApiBackoff()
    while True:
        try:
            async with client.request("GET", "/version") as response:
                await read_body(response, _MAX_REPLY_BYTES)
                return to_millis(parsedate_to_datetime(response.headers.get("Date", "")))
        except (ValueError, TypeError):
            raise SourceError(f"{client.url} sends no Date header; check any proxy") from None
        except SourceError as error:
            await backoff.wait_or_raise(error)


def has_status(error: SourceError, *statuses: int) -> bool:
    return isinstance(error, HttpError) and error.status in statuses


def may_have_applied(error: SourceError) -> bool:
    """Says whether the server may have carried out a write despite this error."""
    if isinstance(error, HttpError):
        return error.status >= 500
    return not (isinstance(error, Unreachable) and error.connecting)


def is_transient(error: SourceError) -> bool:
    if isinstance(error, HttpError):
        return error.status in (409, 429) or error.status >= 500
    return isinstance(error, Unreachable) and not error.permanent


class ApiBackoff:
    """Paces one operation's retries. A 409 gets more, since it means another writer succeeded."""

    def __init__(self) -> None:
        self._conflicts = iter(range(_MOST_CONFLICTS))
        self._waits = iter(BACKOFF_SECONDS)

    async def wait_or_raise(self, error: SourceError) -> None:
        """Sleeps until the next attempt, or raises the error if no retry is left or can help."""
        if has_status(error, 409) and (count := next(self._conflicts, None)) is not None:
            await asyncio.sleep(random.uniform(0, 0.01 * count))
            return
        wait = next(self._waits, None)
        if wait is None or has_status(error, 409) or not is_transient(error):
            raise error
        await asyncio.sleep(retry_delay(wait, error))
