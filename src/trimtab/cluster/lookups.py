"""Reads things that may be absent or forbidden, without making that an error."""

from collections.abc import Iterator
from contextlib import contextmanager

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


async def read_cluster_uid(client: Client) -> str | None:
    """Reads the UID of kube-system, which identifies a cluster whatever its address."""
    with tolerating(403, 404):
        return (await client.get("/api/v1/namespaces/kube-system", api.Object)).metadata.uid
    return None
