"""Who the API server takes the user for, and what it allows them. Reviews change nothing."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError, read_body
from trimtab.k8s.rbac import Right
from trimtab.k8s.workloads import plural_of

_CONCURRENT_REVIEWS = 8
_REPLY_BYTES = 2**20


class _Version(msgspec.Struct, rename="camel"):
    git_version: str


class _Status(msgspec.Struct, rename="camel"):
    allowed: bool = False
    user_info: dict[str, Any] = {}


class _Review(msgspec.Struct):
    status: _Status


async def server_version(client: Client) -> str | None:
    """None if the server answers, but will not say."""
    try:
        return (await client.get("/version", _Version)).git_version
    except HttpError as error:
        if error.status not in (403, 404):
            raise
        return None


async def user_name(client: Client) -> str | None:
    """None before Kubernetes 1.28."""
    try:
        status = await _review(client, "authentication.k8s.io/v1", "SelfSubjectReview")
    except HttpError as error:
        if error.status == 401:
            raise
        return None
    return str(status.user_info.get("username", "")) or None


class Reviewer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(_CONCURRENT_REVIEWS)

    async def missing(self, rights: Sequence[Right]) -> list[Right]:
        # One question about the whole cluster usually settles every namespace.
        broad = list({right._replace(namespace="") for right in rights})
        everywhere = dict(zip(broad, await together(*map(self.allows, broad)), strict=True))
        doubtful = [right for right in rights if not everywhere[right._replace(namespace="")]]
        narrow = [right for right in doubtful if right.namespace]
        locally = dict(zip(narrow, await together(*map(self.allows, narrow)), strict=True))
        return [right for right in doubtful if not locally.get(right)]

    async def allows(self, right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        attributes = {
            **{"verb": right.verb, "group": right.group, "namespace": right.namespace},
            **{"resource": resource, "subresource": subresource, "name": right.name},
        }
        async with self._turns:
            status = await _review(
                self._client,
                "authorization.k8s.io/v1",
                "SelfSubjectAccessReview",
                spec={"resourceAttributes": attributes},
            )
        return status.allowed


async def _review(client: Client, api_version: str, kind: str, **fields: object) -> _Status:
    async with client.request(
        "POST",
        f"/apis/{api_version}/{plural_of(kind)}",
        headers={"Content-Type": "application/json"},
        body=msgspec.json.encode({"apiVersion": api_version, "kind": kind, **fields}),
    ) as response:
        body = await read_body(response, _REPLY_BYTES)
    try:
        return msgspec.json.decode(body, type=_Review).status
    except (ValueError, RecursionError):
        raise SourceError(
            f"the reply is not a {kind}; check that this is a Kubernetes API server"
        ) from None
