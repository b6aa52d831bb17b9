"""What tells one cluster from another, whatever its address."""

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.k8s.wire import schema as api


async def read_cluster_uid(client: Client) -> str | None:
    """That of kube-system. None where it may not be read."""
    try:
        return (await client.get("/api/v1/namespaces/kube-system", api.Object)).metadata.uid
    except HttpError as error:
        if error.status not in (403, 404):
            raise
        return None
