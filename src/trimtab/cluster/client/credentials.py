"""Ways of proving who is asking. None of them shows its secret in a repr or an error."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from trimtab.base.errors import InputError
from trimtab.cluster.client.tls import read_credential_file


class Authorizer(Protocol):
    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        """The headers to add. `url` is encoded exactly as it will be sent."""

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        """Told that `sent`, a result of `authorize`, was refused. True asks for one more try."""


class _Fixed:
    def __init__(self, authorization: str) -> None:
        self._headers = {"Authorization": authorization}

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        return self._headers

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        return False


class BearerToken(_Fixed):
    def __init__(self, token: str) -> None:
        super().__init__(bearer(token, "the token"))


class BasicAuth(_Fixed):
    def __init__(self, username: str, password: str) -> None:
        super().__init__(basic(username, password))


class TokenFile:
    """Read for every request. While the file is missing or empty, the last token serves."""

    def __init__(self, path: Path, fallback: str = "") -> None:
        self._path = path
        self._last = bearer(fallback, "the token") if fallback else ""
        self._read()

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        return self._read()

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        return self._read() != sent

    def _read(self) -> dict[str, str]:
        try:
            content = read_credential_file(self._path, "the token file")
            token = content.decode("utf-8-sig", errors="replace")
            self._last = bearer(token, f"the token file {self._path}")
        except InputError:
            if not self._last:
                raise
        return {"Authorization": self._last}


def bearer(token: str, what: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(f"{what} must be one line of plain ASCII text; copy it again")
    return f"Bearer {token}"


def basic(username: str, password: str) -> str:
    pair = f"{username}:{password}".encode(errors="surrogateescape")
    return "Basic " + base64.b64encode(pair).decode()
