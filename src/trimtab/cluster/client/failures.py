"""Turns failed HTTP requests into errors and retry warnings that never show credentials."""

import base64
import errno
import json
import logging
import os
import re
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import quote

import aiohttp
import msgspec

from trimtab.base.errors import SourceError

# Matches the names of headers and query parameters that may hold a credential.
SECRET_NAME = re.compile("auth|token|key|secret|cookie|pass|credential|sig|session|jwt", re.I)

_DETAIL_CHARACTERS = 500
_QUOTED = re.compile(r'"(?:\\.|[^"\\])*"')
_LONGEST_QUOTE = 80
_SHORTEST_SECRET = 6  # anything shorter may be part of an ordinary word
_WRONG_NAME_CODES = {62, 64}  # OpenSSL's host name and IP address mismatches
_WRONG_DATE_CODES = {9, 10}

# The credentials of the task's latest request, which its reply may quote.
_sent: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("sent", default=())


class SecretValue(str):
    """Marks a header value that the user gave as a credential, whatever the header's name."""

    __slots__ = ()


class HttpError(SourceError):
    """The server answered with a status outside 2xx. `detail` is the server's own message."""

    def __init__(
        self,
        status: int,
        detail: str,
        retry_after: float | None = None,
        *,
        where: str = "the server",
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        advice = "; log in again or check the credentials" if status == 401 else ""
        super().__init__(f"{where} answered {status}: {detail}{advice}")
        self.status = status
        self.detail = detail
        self.retry_after = retry_after
        self.body = body  # unfiltered, so never to be shown
        self.headers = headers or {}  # unfiltered too


class Unreachable(SourceError):
    """The request got no complete reply.

    `connecting` means that no connection was made, and `permanent` that a retry cannot help.
    """

    def __init__(
        self,
        message: str,
        *,
        timed_out: bool = False,
        connecting: bool = False,
        permanent: bool = False,
    ) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        self.connecting = connecting
        self.permanent = permanent


class TooLarge(SourceError):
    """A reply or a watch event is larger than the limit in bytes that the caller set."""


def is_denial(error: Exception) -> bool:
    """Whether a request failed for want of credentials or trust: by 401, by 403, or in TLS."""
    if isinstance(error, HttpError):
        return error.status in (401, 403)
    return isinstance(error, Unreachable) and error.permanent


def one_line(text: str) -> str:
    """Makes a server's text safe to show: one short, printable line without our credentials."""
    text = _without_secrets(text)
    words = "".join(c if c.isprintable() else " " for c in text[: 8 * _DETAIL_CHARACTERS]).split()
    line = " ".join(words)
    return line if len(line) <= _DETAIL_CHARACTERS else line[: _DETAIL_CHARACTERS - 3] + "..."


class _ErrorBody(msgspec.Struct):
    message: str = ""  # a Kubernetes Status
    error: str = ""  # Prometheus


def http_error(response: aiohttp.ClientResponse, body: bytes) -> HttpError:
    """Builds the error for a reply whose status is outside 2xx."""
    try:
        parsed = msgspec.json.decode(body, type=_ErrorBody)
    except (ValueError, msgspec.DecodeError, RecursionError):
        parsed = _ErrorBody()
    detail = parsed.message or parsed.error or body.decode(errors="replace").strip()
    if response.status < 400 and "Location" in response.headers:
        target = re.sub(r"[?#].*|(?<=//)[^/]*@", "", response.headers["Location"])
        detail = f"a redirect to {target}, which is not followed; use the final URL, or log in"
    detail = _without_secrets(detail)
    if len(detail) > _DETAIL_CHARACTERS:  # the cause may come after a long quoted query
        detail = _QUOTED.sub(_unless_long, detail[: 8 * _DETAIL_CHARACTERS])
    return HttpError(
        response.status,
        one_line(detail or response.reason or "no message"),
        _seconds_to_wait(response.headers.get("Retry-After", "")),
        where=str(response.url.with_query(None)),
        body=body,
        headers=response.headers,
    )


def _unless_long(quoted: re.Match[str]) -> str:
    return quoted[0] if len(quoted[0]) <= _LONGEST_QUOTE else '"..."'


def hide_credentials(fields: Iterable[tuple[str, str]]) -> None:
    """Hides the credentials among a request's headers and parameters from this task's messages.

    Some gateways quote the credentials that they refuse, and VictoriaMetrics quotes the whole URL.
    """
    _sent.set(tuple(f for f in fields if isinstance(f[1], SecretValue) or SECRET_NAME.search(f[0])))


def _without_secrets(text: str) -> str:
    patterns = {
        re.escape(form) if len(form) >= _SHORTEST_SECRET else rf"\b{re.escape(form)}\b"
        for _, value in _sent.get()
        for part in _parts_of(value)
        if len(part) >= _SHORTEST_SECRET or (part == value != "" and isinstance(value, SecretValue))
        for form in (part, quote(part, safe=""), json.dumps(part)[1:-1])
    }
    longest_first = "|".join(sorted(patterns, key=len, reverse=True))
    return re.sub(longest_first, "[hidden]", text) if patterns else text


def _parts_of(value: str) -> Iterator[str]:
    """Yields the parts of a credential that a server may quote, such as one cookie of several."""
    bare = re.sub(r"^[\w-]+ +", "", value)
    yield from (value, bare, *re.findall(r'="?([^;,"\s]+)', value))
    if value.startswith("Basic "):
        with suppress(ValueError):
            yield base64.b64decode(bare).decode().partition(":")[2]


def _seconds_to_wait(retry_after: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    date = http_date(retry_after)
    return None if date is None else max(0.0, date - time.time())


def http_date(text: str) -> int | None:
    """Parses an HTTP header's date into Unix seconds. Returns None if it is not a date."""
    date = parsedate_tz(text)
    return mktime_tz(date) if date and date[0] <= 9999 else None


def connection_error(error: Exception, where: str) -> Unreachable:
    """Turns a connection error into Unreachable, without aiohttp's text, which may hold headers."""
    if isinstance(error, TimeoutError):
        connecting = not isinstance(error, aiohttp.SocketTimeoutError)
        what = "connecting to" if connecting else "waiting for"
        return Unreachable(
            f"timed out {what} {where}; check the network, any VPN and the server's load",
            timed_out=True,
            connecting=connecting,
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        advice = "its user name and password" if error.status == 407 else "that it may reach there"
        return Unreachable(
            f"cannot reach {where}: the proxy answered {error.status}; check {advice}",
            connecting=True,
            permanent=error.status < 500,
        )
    if tls_error := _tls_cause(error):
        return Unreachable(f"TLS with {where} failed: {_tls_advice(tls_error)}", permanent=True)
    if isinstance(error, aiohttp.ClientConnectorError):
        return Unreachable(
            f"cannot connect to {where}: {_os_reason(error.os_error)}; "
            "check the address, and that the server is running",
            connecting=True,
        )
    if isinstance(error, aiohttp.ClientResponseError):
        return Unreachable(
            f"{where} did not answer in the expected protocol; check the URL's scheme and port"
        )
    return Unreachable(f"the connection to {where} broke before the reply was whole; try again")


def _os_reason(error: OSError) -> str:
    if error.errno and error.errno in errno.errorcode:
        return os.strerror(error.errno).lower()
    return one_line(error.strerror or str(error) or "the connection was closed")


def _tls_cause(error: BaseException | None) -> ssl.SSLError | None:
    while error is not None and not isinstance(error, ssl.SSLEOFError):
        if isinstance(error, ssl.SSLError) and not isinstance(error, aiohttp.ClientError):
            return error
        error = error.__cause__
    return None


def _tls_advice(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _WRONG_NAME_CODES:
            advice = "use a name that the certificate lists, or set the TLS server name to one"
        elif error.verify_code in _WRONG_DATE_CODES:
            advice = "check this machine's clock, or renew the server's certificate"
        else:
            advice = "give the certificate authority (CA) that signed the server's certificate"
        return f"{one_line(error.verify_message).rstrip('.')}; {advice}"
    reason = (getattr(error, "reason", None) or "handshake error").lower().replace("_", " ")
    if "alert" in reason:
        return f"{reason}; check the client certificate, which the server may require"
    return f"{reason}; check that this port speaks HTTPS, and not plain HTTP"


_QUIET_SECONDS = 2
_log = logging.getLogger("trimtab.waiting")


def announce_wait(seconds: float, error: Exception, server: str) -> None:
    """Logs a warning if a Retry-After header causes a wait long enough to look like a hang."""
    if isinstance(error, HttpError) and error.retry_after and seconds >= _QUIET_SECONDS:
        _log.warning(
            "%s answered %d with Retry-After: %.0f; waiting %.0f s before trying again",
            *(server, error.status, error.retry_after, seconds),
        )
