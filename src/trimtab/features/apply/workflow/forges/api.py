"""Sends calls to a forge's API, waits out its rate limits, and explains its refusals."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeVar

import msgspec
from yarl import URL

from trimtab.base.errors import SourceError
from trimtab.cluster.client.failures import HttpError, Unreachable, http_date, one_line
from trimtab.cluster.client.http import HttpClient, read_body
from trimtab.features.apply.workflow.forges.dialects import Dialect

_T = TypeVar("_T")
Sleep = Callable[[float], Awaitable[None]]

RETRY_SECONDS = (1, 4)  # the pauses before each new attempt, after a server's or network's failure
_MOST_WAITED_SECONDS = 300  # for rate limits, in a whole run
_UNSTATED_WAIT_SECONDS = 60  # as GitHub asks
_CALL_SECONDS = 120
_MAX_REPLY_BYTES = 64 * 2**20
_MAX_PAGES = 1000

_log = logging.getLogger("trimtab.waiting")


class ForgeError(SourceError):
    """A call to a forge failed. `status` is None if no reply came."""

    def __init__(self, message: str, status: int | None = None, moved_to: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.moved_to = moved_to  # where a redirect leads, if that is within the same API

    @property
    def transient(self) -> bool:
        """Whether the call may succeed later. It may even have taken effect already."""
        return self.status is None or self.status >= 500


class ForgeApi:
    """Makes JSON calls under one API's URL. It requests no other URL, whatever a reply says."""

    def __init__(self, http: HttpClient, dialect: Dialect, repository: str, sleep: Sleep) -> None:
        self._http = http
        self._dialect = dialect
        self._repository = repository
        self._sleep = sleep
        self._waited = 0.0

    async def call(
        self, method: str, path: str, reply: type[_T], fields: Mapping[str, object] | None = None
    ) -> _T:
        """Makes a call, and repeats it after a transient failure unless it is a POST."""
        body, _ = await self._retried(method, path, {}, fields)
        return self._decode(body, reply)

    async def pages(self, path: str, query: Mapping[str, str], page: type[_T]) -> AsyncIterator[_T]:
        """Yields each page of a list.

        The next page is asked for by its number. The link to it is not followed, because a server
        behind a proxy may put another host's name in it.
        """
        for number in range(1, _MAX_PAGES + 1):
            body, more = await self._retried("GET", path, {**query, "page": str(number)}, None)
            yield self._decode(body, page)
            if not more:
                return
        raise SourceError(
            f"{self._dialect.name} lists over {_MAX_PAGES:,} pages of requests for "
            f"{self._repository}, which is more than trimtab reads; use --files without "
            "--pull-request, and open the request yourself"
        )

    async def _retried(
        self, method: str, path: str, query: Mapping[str, str], fields: Mapping[str, object] | None
    ) -> tuple[bytes, bool]:
        for pause in () if method == "POST" else RETRY_SECONDS:
            try:
                return await self._within_rate_limits(method, path, query, fields)
            except ForgeError as error:
                if not error.transient:
                    raise
            await self._sleep(pause)
        return await self._within_rate_limits(method, path, query, fields)

    async def _within_rate_limits(
        self, method: str, path: str, query: Mapping[str, str], fields: Mapping[str, object] | None
    ) -> tuple[bytes, bool]:
        """Returns a reply's body, and whether another page follows."""
        attempts = itertools.count()
        while True:
            try:
                async with (
                    asyncio.timeout(_CALL_SECONDS),
                    self._http.request(
                        method,
                        path,
                        params=list(query.items()),
                        headers={"Content-Type": "application/json"} if fields else {},
                        body=msgspec.json.encode(fields) if fields else None,
                    ) as response,
                ):
                    more = "next" in response.links or bool(response.headers.get("X-Next-Page"))
                    return await read_body(response, _MAX_REPLY_BYTES), more
            except TimeoutError:
                raise ForgeError(f"timed out waiting for {self._http.url}; try again") from None
            except Unreachable as error:
                if "(CA)" in str(error):
                    raise SourceError(f"{error}, as a file in GIT_SSL_CAINFO") from None
                if error.permanent:
                    raise
                raise ForgeError(str(error)) from None
            except HttpError as error:
                seconds = self._seconds_to_wait(error, next(attempts))
                if seconds is None:
                    raise self._explained(error) from None
            await self._wait(seconds)

    def _seconds_to_wait(self, error: HttpError, attempt: int) -> float | None:
        """Returns how long a rate limit lasts, or None if the error has another cause."""
        if error.status not in (403, 429, 503):
            return None
        least = 2.0**attempt  # so that a limit that seems to have ended cannot cause a tight loop
        if error.retry_after is not None:
            return max(least, error.retry_after)
        prefix = self._dialect.rate_limit_prefix
        reset = error.headers.get(f"{prefix}Reset", "")
        if error.headers.get(f"{prefix}Remaining") == "0" and reset.isdecimal():
            now = http_date(error.headers.get("Date", "")) or time.time()  # by the server's clock
            return max(least, float(reset) - now + 1)
        if error.status == 429 or "rate limit" in error.detail.lower():
            return least * _UNSTATED_WAIT_SECONDS
        return None

    async def _wait(self, seconds: float) -> None:
        self._waited += seconds
        name = self._dialect.name
        if self._waited > _MOST_WAITED_SECONDS:
            raise SourceError(
                f"{name} limits the rate of this token's calls for another {seconds:,.0f} s, and "
                f"trimtab waits at most {_MOST_WAITED_SECONDS} s in all; run again later"
            )
        _log.warning("%s limits the rate of calls; waiting %.0f s", name, seconds)
        await self._sleep(seconds)

    def _explained(self, error: HttpError) -> ForgeError:
        server = f"{self._dialect.name} at {self._http.url}"
        said = f"{error.status}: {_reason(error)}"
        needs = self._dialect.token_needs
        if error.status == 401:
            message = (
                f"{server} refused the token ({said}); check that it is for this server and has "
                f"not expired. It needs {needs}"
            )
        elif error.status == 403:
            message = (
                f"{server} denied access to {self._repository} ({said}); the token needs {needs}"
            )
        elif error.status == 404:
            message = (
                f"{server} found no {self._repository}, or hides it from this token ({said}); "
                f"check the remote's URL and --forge-url, and that the token has {needs}"
            )
        elif error.status < 400:
            message = (
                f"{server} answered {error.status} with a redirect, which is not followed; correct "
                "the remote's URL, or give the server's final address with --forge-url"
            )
        else:
            advice = "try again later" if error.status >= 500 else "correct that and run again"
            message = f"{server} answered {said}; {advice}"
        return ForgeError(message, error.status, self._path_within(error.headers.get("Location")))

    def _path_within(self, location: str | None) -> str:
        """Returns a redirect's target as a path under the API, or nothing if it leads elsewhere."""
        base = URL(f"{self._http.url}/")
        try:
            target = str(base.join(URL(location or "")).with_query(None))
        except ValueError:
            return ""
        return target.removeprefix(str(base)) if target.startswith(str(base)) else ""

    def _decode(self, body: bytes, reply: type[_T]) -> _T:
        try:
            return msgspec.json.decode(body, type=reply)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise SourceError(
                f"{self._http.url} does not answer as {self._dialect.name}'s API does; check "
                "--forge and --forge-url, and that no login page stands before the server"
            ) from None


class _Cause(msgspec.Struct):
    message: str = ""
    field: str = ""
    code: str = ""


class _Refusal(msgspec.Struct):
    """Holds the parts of an error's body that say more than its `message`."""

    errors: list[_Cause | str] | None = None  # GitHub
    error_description: str = ""  # GitLab


def _reason(error: HttpError) -> str:
    try:
        refusal = msgspec.json.decode(error.body, type=_Refusal)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return error.detail
    causes = [
        each if isinstance(each, str) else each.message or f"{each.field} is {each.code}"
        for each in refusal.errors or ()
    ]
    return one_line(": ".join(filter(None, [error.detail, refusal.error_description, *causes])))
