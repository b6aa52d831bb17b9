"""Credentials from a kubeconfig's `exec` plugin, kept fresh by one run at a time."""

import asyncio
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from trimtab.base.errors import InputError, SourceError, TrimtabError
from trimtab.cluster.client.credentials import bearer
from trimtab.cluster.client.failures import one_line
from trimtab.cluster.client.kubeconfig_files import Exec

API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_MAX_OUTPUT_BYTES = 2**20
_EARLY_SECONDS = 30


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Credential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


class ExecPlugin:
    """An Authorizer. `certificate` is the PEM certificate and key, if the plugin gave those."""

    def __init__(
        self, spec: Exec, cluster: dict[str, Any] | None, clock: Callable[[], float] = time.time
    ) -> None:
        self.certificate: bytes | None = None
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
        """Requests that wait for a run share its outcome, so a failed login is asked for once."""
        runs_seen = self._runs
        async with self._lock:
            if self._runs == runs_seen:
                try:
                    self._keep(self._parse(await self._run()))
                    self._failure = None
                except TrimtabError as error:
                    self._failure = error
                self._runs += 1
            if self._failure:
                raise self._failure

    def _keep(self, status: _Status) -> None:
        token, certificate = status.token, status.client_certificate_data
        self._headers = {"Authorization": bearer(token, f"{self._name}'s token")} if token else {}
        pair = f"{certificate}\n{status.client_key_data}"
        self.certificate = pair.encode() if certificate else None
        self._refresh_at = math.inf
        if status.expiration_timestamp:
            expiry = status.expiration_timestamp.timestamp()
            self._refresh_at = expiry - min(_EARLY_SECONDS, max(0, expiry - self._clock()) / 4)

    async def _run(self) -> bytes:
        process = await self._start()
        assert process.stdout is not None
        try:
            await process.stdout.readexactly(_MAX_OUTPUT_BYTES + 1)
        except asyncio.IncompleteReadError as whole:
            output = whole.partial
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
        request = {"interactive": interactive} | (
            {"cluster": self._cluster} if self._cluster else {}
        )
        info = {"kind": "ExecCredential", "apiVersion": spec.api_version, "spec": request}
        environment = os.environ | {variable.name: variable.value for variable in spec.env}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(info).decode()
        try:
            return await asyncio.create_subprocess_exec(
                _located(spec.command),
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

    def _parse(self, output: bytes) -> _Status:
        """Errors never quote the output, which is secret."""
        try:
            credential = msgspec.json.decode(output, type=_Credential)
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


def _located(command: str) -> str:
    """As in Go, the search uses our PATH, not one that the plugin's `env` sets."""
    return shutil.which(command) or command
