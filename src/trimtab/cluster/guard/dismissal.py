"""Takes the Lease from whoever holds it, so that no operator acts while trimtab is removed."""

from datetime import UTC, datetime

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import ApiBackoff, write
from trimtab.cluster.guard.writes import find

_HOLDER = "released"
_HELD_SECONDS = 180


async def seize(client: Client, namespace: str, name: str) -> int:
    """Takes the Lease from any operator, and returns for how many seconds that may still write."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
    backoff = ApiBackoff()
    while lease := await find(client, path):
        old, now = lease.get("spec", {}), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        new = {"holderIdentity": _HOLDER, "leaseDurationSeconds": _HELD_SECONDS, "renewTime": now}
        try:
            await write(client, "PUT", path, lease | {"spec": old | new})
        except SourceError as error:
            await backoff.wait_or_raise(error)
        else:
            held = old.get("holderIdentity", "") not in ("", _HOLDER)
            return int(old.get("leaseDurationSeconds", 0)) if held else 0
    return 0
