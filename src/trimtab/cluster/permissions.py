"""Asks the API server for its version, who the user is, and what RBAC lets the user do."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.http import read_body
from trimtab.cluster.lookups import tolerating
from trimtab.k8s.rbac import Permission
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
    """Returns the API server's version, or None if /version answers 403 or 404."""
    with tolerating(403, 404):
        return (await client.get("/version", _Version)).git_version
    return None


async def user_name(client: Client) -> str | None:
    """Returns the user's name from a SelfSubjectReview, or None if the server refuses that."""
    try:
        status = await _review(client, "authentication.k8s.io/v1", "SelfSubjectReview")
    except HttpError as error:
        if error.status in (401, 429) or error.status >= 500:
            raise
        return None
    return str(status.user_info.get("username", "")) or None


class Reviewer:
    """Checks permissions with SelfSubjectAccessReviews, which change nothing."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_CONCURRENT_REVIEWS)

    async def missing(self, needed: Sequence[Permission]) -> list[Permission]:
        """Returns the RBAC permissions in `needed` that the user lacks."""
        # One question about the whole cluster usually settles every namespace.
        broad = list({each._replace(namespace="") for each in needed})
        everywhere = dict(zip(broad, await together(*map(self.allows, broad)), strict=True))
        doubtful = [each for each in needed if not everywhere[each._replace(namespace="")]]
        narrow = [each for each in doubtful if each.namespace]
        locally = dict(zip(narrow, await together(*map(self.allows, narrow)), strict=True))
        return [each for each in doubtful if not locally.get(each)]

    async def allows(self, wanted: Permission) -> bool:
        resource, _, subresource = wanted.resource.partition("/")
        attributes = {
            **{"verb": wanted.verb, "group": wanted.group, "namespace": wanted.namespace},
            **{"resource": resource, "subresource": subresource, "name": wanted.name},
        }
        async with self._slots:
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
