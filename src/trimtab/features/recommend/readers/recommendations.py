"""Reads the Recommendations that the operator has published in some namespaces."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.lookups import tolerating
from trimtab.k8s.crds.policies import GROUP_VERSION
from trimtab.k8s.crds.recommendations import RecommendationObject

_CONCURRENT_LISTS = 6


async def read_recommendations(
    client: Client, namespaces: Sequence[str]
) -> dict[str, list[RecommendationObject]]:
    """Returns each namespace's Recommendations. One where they cannot be listed has no entry."""
    found: dict[str, list[RecommendationObject]] = {}
    slots = asyncio.Semaphore(_CONCURRENT_LISTS)

    async def read(namespace: str) -> None:
        path = f"/apis/{GROUP_VERSION}/namespaces/{namespace}/recommendations"
        with tolerating(403, 404):
            async with slots:
                items = await client.list(path, msgspec.Raw)
            found[namespace] = []
            for item in items:
                with suppress(msgspec.ValidationError):  # Its workload's rows say that it has none.
                    found[namespace].append(msgspec.json.decode(item, type=RecommendationObject))

    await together(*map(read, namespaces))
    return found
