"""Signs in to Google's and Azure's managed Prometheus, through their makers' own libraries."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from trimtab.base.errors import InputError, SourceError
from trimtab.usage.sources.prometheus.managed import azure_audience

_RENEW_EARLY_SECONDS = 300
_RETRY_SECONDS = 10  # after a failure, so that waiting requests do not each try again
_TIMEOUT_SECONDS = 30
# A library's message may quote a credential, so only these codes are taken from it.
_ERROR_CODE = re.compile(r"AADSTS\d+|\b(?:invalid|unauthorized)_(?:grant|client|scope|target)\b")
_now = time.time


class _Token(NamedTuple):
    headers: Mapping[str, str]
    expires: float  # in Unix seconds


def _google_token(url: str) -> _Token:
    import google.auth
    from google.auth.transport.requests import Request

    request: Any = partial(Request(), timeout=_TIMEOUT_SECONDS)
    credentials: Any = google.auth.default(["https://www.googleapis.com/auth/monitoring.read"])[0]
    credentials.refresh(request)
    headers: dict[str, str] = {}
    credentials.apply(headers)  # also names the project whose quota a person's requests use
    expiry = credentials.expiry
    return _Token(headers, expiry.replace(tzinfo=UTC).timestamp() if expiry else float("inf"))


def _azure_token(url: str) -> _Token:
    from azure.identity import DefaultAzureCredential

    # A new credential each time, since an old one would return the token that was just refused.
    with DefaultAzureCredential(
        connection_timeout=_TIMEOUT_SECONDS, read_timeout=_TIMEOUT_SECONDS
    ) as credential:
        token = credential.get_token(f"{azure_audience(url)}/.default")
    return _Token({"Authorization": f"Bearer {token.token}"}, token.expires_on)


class _Cloud(NamedTuple):
    modules: tuple[str, ...]  # that its extra installs
    loggers: tuple[str, ...]  # that may quote a credential
    fetch: Callable[[str], _Token]
    next_step: str


_CLOUDS = {
    "google": _Cloud(
        ("google.auth", "requests"),
        ("google.auth", "google.oauth2"),
        _google_token,
        "run `gcloud auth application-default login`, or check GOOGLE_APPLICATION_CREDENTIALS",
    ),
    "azure": _Cloud(
        ("azure.identity",),
        ("azure.identity", "msal"),
        _azure_token,
        "run `az login`, or check the AZURE_* variables",
    ),
}


class CloudSignIn:
    """Authorizes requests with a cloud's token, which is renewed early and after a refusal."""

    def __init__(self, cloud: str) -> None:
        self._name, self._cloud = cloud.title(), _CLOUDS[cloud]
        try:
            for module in self._cloud.modules:
                import_module(module)
        except ImportError:
            raise InputError(
                f"signing in to {self._name} needs its library; install `trimtab[{cloud}]`, "
                "or give --prometheus-token-file"
            ) from None
        for logger in self._cloud.loggers:
            logging.getLogger(logger).setLevel(logging.CRITICAL)
        self._token = _Token({}, 0)
        self._renew_at = 0.0
        self._failure = ""
        self._one_at_a_time = asyncio.Lock()

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        async with self._one_at_a_time:
            if _now() >= self._renew_at:
                await self._renew(url)
            # After a failed renewal, the old token serves for as long as it lasts.
            if self._failure and _now() >= self._token.expires:
                raise SourceError(self._failure)
            return self._token.headers

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        if sent == self._token.headers:  # otherwise another request has renewed it already
            self._token, self._renew_at = _Token({}, 0), 0
        return True

    async def _renew(self, url: str) -> None:
        try:
            self._token = await asyncio.to_thread(self._cloud.fetch, url)
        except Exception as error:  # noqa: BLE001 (each link of a chain has errors of its own)
            code = _ERROR_CODE.search(str(error))
            self._failure = (
                f"cannot sign in to {self._name} ({code[0] if code else type(error).__name__}); "
                f"{self._cloud.next_step}, or in a pod check its workload identity"
            )
            self._renew_at = _now() + _RETRY_SECONDS
        else:
            left = self._token.expires - _now()
            self._failure, self._renew_at = "", _now() + max(left - _RENEW_EARLY_SECONDS, left / 2)
