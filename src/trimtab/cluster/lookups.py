"""Handles the API server's 403 and 404 replies, for objects that may be forbidden or absent."""

from collections.abc import Iterator
from contextlib import contextmanager

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.k8s.wire import schema as api


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Ends its block quietly if the API server answers with one of these HTTP statuses."""
    try:
        yield
    except HttpError as error:
        if error.status not in statuses:
            raise


@contextmanager
def if_forbidden(message: str, raises: type[SourceError] = SourceError) -> Iterator[None]:
    """Turns a 403 into an error with this message, where `{detail}` is the API server's own."""
    try:
        yield
    except HttpError as error:
        if error.status != 403:
            raise
        raise raises(message.replace("{detail}", error.detail)) from None


async def read_cluster_uid(client: Client) -> str | None:
    """Returns kube-system's UID, which identifies the cluster, or None after a 403 or a 404."""
    with tolerating(403, 404):
        return (await client.get("/api/v1/namespaces/kube-system", api.Object)).metadata.uid
    return None
