"""Implements the `Forge` protocol for every forge that has a dialect."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from trimtab.base.errors import SourceError
from trimtab.cluster.client.credentials import BearerToken
from trimtab.cluster.client.http import HttpClient
from trimtab.cluster.client.tls import Tls
from trimtab.features.apply.model.forge import Forge, ForgeRepository, PullRequest
from trimtab.features.apply.workflow.forges.api import RETRY_SECONDS, ForgeApi, ForgeError, Sleep
from trimtab.features.apply.workflow.forges.dialects import DIALECTS, Dialect

_ALREADY_OPEN = (409, 422)  # GitHub answers 422, as it does to any invalid request


@asynccontextmanager
async def connect(
    repository: ForgeRepository, token: str, sleep: Sleep = asyncio.sleep
) -> AsyncIterator[Forge]:
    """Connects to a repository's forge, and checks that the token can read the repository."""
    dialect = DIALECTS[repository.kind]
    # Without Git's own variable, OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR.
    ca_file = os.environ.get("GIT_SSL_CAINFO")
    async with HttpClient(
        repository.api_url,
        tls=Tls(ca_file=Path(ca_file) if ca_file else None),
        headers={"Accept": "application/json", **dialect.headers},
        authorize=BearerToken(token),
    ) as http:
        api = ForgeApi(http, dialect, repository.path, sleep)
        details = await _read_details(api, _api_path(dialect, repository.path))
        yield _ForgeClient(api, dialect, details, sleep)


class _RepositoryDetails(Struct):
    id: int
    default_branch: str | None = None
    full_name: str = ""  # GitHub and Gitea
    path_with_namespace: str = ""  # GitLab

    @property
    def path(self) -> str:
        """The repository's present path, which differs from the remote's after a rename."""
        return self.path_with_namespace or self.full_name


async def _read_details(api: ForgeApi, path: str) -> _RepositoryDetails:
    try:
        return await api.call("GET", path, _RepositoryDetails)
    except ForgeError as error:
        if not error.moved_to:
            raise
        return await api.call("GET", error.moved_to, _RepositoryDetails)


def _api_path(dialect: Dialect, repository: str) -> str:
    parts = (quote(part, safe="") for part in repository.split("/"))
    return f"{dialect.repositories}/{dialect.separator.join(parts)}"


class _ForgeClient:
    def __init__(
        self, api: ForgeApi, dialect: Dialect, details: _RepositoryDetails, sleep: Sleep
    ) -> None:
        self._api = api
        self._dialect = dialect
        self._details = details
        self._sleep = sleep
        self._path = f"{_api_path(dialect, details.path)}/{dialect.requests}"
        # Gitea has one query for all branches, so a run with many branches reads its pages once.
        self._queries_read: list[Mapping[str, str]] = []
        self._known: dict[int, PullRequest] = {}

    @property
    def longest_body(self) -> int:
        return self._dialect.longest_body

    async def default_branch(self) -> str:
        if not self._details.default_branch:
            raise SourceError(
                f"{self._dialect.name} shows no default branch for {self._details.path}; push one, "
                f"or check that the token has {self._dialect.token_needs}"
            )
        return self._details.default_branch

    async def requests_of(self, branch: str) -> list[PullRequest]:
        owner = self._details.path.partition("/")[0]
        query = {
            name: value.format(owner=owner, branch=branch)
            for name, value in self._dialect.listing.items()
        }
        if query not in self._queries_read:
            listed = list[self._dialect.reply]  # type: ignore[name-defined]
            async for page in self._api.pages(self._path, query, listed):
                requests = (each.request() for each in page if not each.from_fork)
                self._known.update((each.number, each) for each in requests)
            self._queries_read.append(query)
        found = (each for each in self._known.values() if each.branch == branch)
        return sorted(found, key=lambda each: each.number, reverse=True)

    async def open(self, *, branch: str, base: str, title: str, body: str) -> PullRequest:
        dialect = self._dialect
        fields = {
            dialect.branch_field: branch,
            dialect.base_field: base,
            "title": title,
            dialect.body_field: body,
            **dialect.opening,
        }
        pauses = iter(RETRY_SECONDS)
        while True:
            try:
                return await self._write("POST", self._path, fields)
            except ForgeError as error:
                if not (error.transient or error.status in _ALREADY_OPEN):
                    raise
                # Only the reply may have been lost, or another run may have been quicker.
                if existing := await self._open_request(branch, base):
                    return existing
                if not error.transient or (pause := next(pauses, None)) is None:
                    raise
            await self._sleep(pause)

    async def update(self, request: PullRequest, *, title: str, body: str) -> PullRequest:
        return await self._edit(request, {"title": title, self._dialect.body_field: body})

    async def close(self, request: PullRequest, *, body: str | None = None) -> PullRequest:
        text = {} if body is None else {self._dialect.body_field: body}
        return await self._edit(request, {**self._dialect.closing, **text})

    async def _open_request(self, branch: str, base: str) -> PullRequest | None:
        self._queries_read.clear()
        requests = await self.requests_of(branch)
        return next((each for each in requests if each.state == "open" and each.base == base), None)

    async def _edit(self, request: PullRequest, fields: Mapping[str, object]) -> PullRequest:
        path = f"{self._path}/{request.number}"
        return await self._write(self._dialect.update_method, path, fields)

    async def _write(self, method: str, path: str, fields: Mapping[str, object]) -> PullRequest:
        request = (await self._api.call(method, path, self._dialect.reply, fields)).request()
        self._known[request.number] = request
        return request
