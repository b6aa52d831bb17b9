"""Authorizes requests by token, password or exec plugin. No repr or error shows a secret."""

import asyncio
import base64
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec

from trimtab.base.errors import InputError, SourceError, TrimtabError
from trimtab.cluster.client.failures import one_line
from trimtab.cluster.client.tls import read_credential_file

EXEC_API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_MAX_OUTPUT_BYTES = 2**20
_REFRESH_EARLY_SECONDS = 30


class Authorizer(Protocol):
    """Supplies the credentials of each HTTP request."""

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        """Returns the headers to add. `url` is encoded exactly as it will be sent."""

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        """Handles a refusal of the credentials in `sent`. Returns whether to retry the request."""


class _StaticHeader:
    def __init__(self, authorization: str) -> None:
        self.header = authorization

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        return {"Authorization": self.header}

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        return False


class BearerToken(_StaticHeader):
    def __init__(self, token: str) -> None:
        super().__init__(_bearer(token, "the token"))


class BasicAuth(_StaticHeader):
    def __init__(self, username: str, password: str) -> None:
        pair = f"{username}:{password}".encode(errors="surrogateescape")
        super().__init__("Basic " + base64.b64encode(pair).decode())


class TokenFile:
    """Rereads a token file for each request. If it is missing or bad, the last token is used."""

    def __init__(self, path: Path, fallback: str = "") -> None:
        self._path = path
        self._last = _bearer(fallback, "the token") if fallback else ""
        self._read()

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        return self._read()

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        return self._read() != sent

    def _read(self) -> dict[str, str]:
        try:
            token = read_credential_file(self._path, "the token file")
            self._last = _bearer(token, f"the token file {self._path}")
        except InputError:
            if not self._last:
                raise
        return {"Authorization": self._last}


def _bearer(token: str, what: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(f"{what} must be one line of plain ASCII text; copy it again")
    return f"Bearer {token}"


class ConfigSection(msgspec.Struct, frozen=True, rename="kebab"):
    """The base of a kubeconfig's sections. Its repr hides all fields, since they may be secrets."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class _EnvVariable(ConfigSection, frozen=True):
    name: str
    value: str = ""


class ExecSection(ConfigSection, frozen=True, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[_EnvVariable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class _ExecStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _ExecStatus


class ExecPlugin:
    """Authorizes requests by running a kubeconfig's `exec` plugin when its credentials expire."""

    def __init__(
        self,
        spec: ExecSection,
        cluster: dict[str, Any] | None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.certificate: bytes | None = None  # PEM, with its key, if the plugin gave one
        self._spec = spec
        self._cluster = cluster
        self._clock = clock
        self._name = f"the credential plugin {spec.command!r}"
        self._headers: dict[str, str] = {}
        self._refresh_at = -math.inf
        self._lock = asyncio.Lock()
        self._runs = 0
        self._failure: TrimtabError | None = None

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        if self._clock() >= self._refresh_at:
            await self._refresh()
        return self._headers

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        if sent is self._headers:  # else another request has refreshed them since
            self._refresh_at = -math.inf
        return True

    async def _refresh(self) -> None:
        """Runs the plugin once for all waiting requests, so that a failed login prompts once."""
        runs_seen = self._runs
        async with self._lock:
            if self._runs == runs_seen:
                try:
                    self._use(self._parse(await self._run()))
                    self._failure = None
                except TrimtabError as error:
                    self._failure = error
                self._runs += 1
            if self._failure:
                raise self._failure

    def _use(self, status: _ExecStatus) -> None:
        token, certificate = status.token, status.client_certificate_data
        self._headers = {"Authorization": _bearer(token, f"{self._name}'s token")} if token else {}
        pair = f"{certificate}\n{status.client_key_data}"
        self.certificate = pair.encode() if certificate else None
        self._refresh_at = math.inf
        if status.expiration_timestamp:
            expiry = status.expiration_timestamp.timestamp()
            lifetime = max(0, expiry - self._clock())
            self._refresh_at = expiry - min(_REFRESH_EARLY_SECONDS, lifetime / 4)

    async def _run(self) -> bytes:
        process = await self._start()
        assert process.stdout is not None
        try:
            await process.stdout.readexactly(_MAX_OUTPUT_BYTES + 1)
        except asyncio.IncompleteReadError as ended:
            output = ended.partial
            status = await process.wait()
        else:
            raise SourceError(f"{self._name} printed over 1 MiB; check its arguments")
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                with suppress(TimeoutError):  # its children may hold the pipe open
                    await asyncio.wait_for(process.communicate(), 1)
        if status:
            raise SourceError(f"{self._name} failed with exit status {status}; log in again")
        return output

    async def _start(self) -> asyncio.subprocess.Process:
        spec = self._spec
        interactive = spec.interactive_mode != "Never" and os.isatty(0)
        if spec.interactive_mode == "Always" and not interactive:
            raise InputError(f"{self._name} needs a terminal; run trimtab from one")
        cluster = {"cluster": self._cluster} if self._cluster else {}
        request = {"interactive": interactive} | cluster
        info = {"kind": "ExecCredential", "apiVersion": spec.api_version, "spec": request}
        environment = os.environ | {variable.name: variable.value for variable in spec.env}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(info).decode()
        try:
            return await asyncio.create_subprocess_exec(
                shutil.which(spec.command) or spec.command,  # as in Go, not by the PATH in `env`
                *spec.args,
                env=environment,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # stderr stays the user's, for prompts and login links
            )
        except OSError as error:
            advice = one_line(spec.install_hint) or "install it, or correct the kubeconfig"
            raise InputError(f"cannot run {self._name}: {error.strerror}; {advice}") from None
        except ValueError:
            raise InputError(f"{self._name} has invalid `args` or `env`; correct them") from None

    def _parse(self, output: bytes) -> _ExecStatus:
        """Validates the plugin's ExecCredential. Errors never quote it, since it is secret."""
        try:
            credential = msgspec.json.decode(output, type=_ExecCredential)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise SourceError(
                f"{self._name} did not print an ExecCredential in JSON; run it by hand to see why"
            ) from None
        status = credential.status
        if credential.api_version != self._spec.api_version:
            raise InputError(
                f"{self._name} answered in {one_line(credential.api_version)}, but the kubeconfig "
                f"asks for {self._spec.api_version}; make them agree"
            )
        half_a_pair = bool(status.client_certificate_data) != bool(status.client_key_data)
        if half_a_pair or not (status.token or status.client_key_data):
            raise SourceError(
                f"{self._name} must give a token, or a certificate with its key; log in again"
            )
        return status
