"""Writes the webhook's certificate to its Secret and its MutatingWebhookConfiguration.

Both change only by compare-and-swap. The chart creates them, and this module never does, so that
neither outlives an uninstall.
"""

import base64
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import ApiBackoff, write
from trimtab.cluster.guard.model import Json
from trimtab.cluster.guard.writes import find

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
KEYS = "keys.v1.json"


class WebhookKeys(NamedTuple):
    keys: bytes  # for the Secret
    bundle: bytes  # for the API server to trust


class Registration:
    def __init__(self, client: Client, namespace: str, secret: str, configuration: str) -> None:
        self._client = client
        self.secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self.secret, self.configuration = secret, configuration

    async def reconcile(self, keys_for: Callable[[str, bytes], WebhookKeys]) -> list[str]:
        """Brings the Secret and the CA bundle up to date, and returns the kinds that it wrote.

        `keys_for(hostname, stored keys)` decides their content, and is called again on each retry.
        """
        backoff = ApiBackoff()
        written: list[str] = []
        while True:
            # In this order, so that a bundle from older keys can never replace a newer one.
            configuration = await self._read(CONFIGURATIONS, self.configuration)
            secret = await self._read(self.secrets, self.secret)
            data = secret.get("data") or {}
            wanted = keys_for(host_of(configuration), base64.b64decode(data.get(KEYS) or ""))
            keys, bundle = (base64.b64encode(each).decode() for each in wanted)
            stale_bundles = {
                f"/webhooks/{index}/clientConfig/caBundle": bundle
                for index, each in enumerate(configuration["webhooks"])
                if each["clientConfig"].get("caBundle") != bundle
            }
            try:
                if data.get(KEYS) != keys:
                    await self._swap(self.secrets, secret, {"/data": data | {KEYS: keys}})
                    written.append(secret["kind"])
                if stale_bundles:
                    await self._swap(CONFIGURATIONS, configuration, stale_bundles)
                    written.append(configuration["kind"])
                return written
            except SourceError as error:
                await backoff.wait_or_raise(error)

    async def _read(self, collection: str, name: str) -> Json:
        if item := await find(self._client, f"{collection}/{name}"):
            return item
        raise SourceError(f"{collection}/{name} is missing; `helm upgrade` makes it again")

    async def _swap(self, collection: str, item: Json, values: Json) -> None:
        values = {"/metadata/resourceVersion": item["metadata"]["resourceVersion"], **values}
        patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        await write(self._client, "PATCH", f"{collection}/{item['metadata']['name']}", patch)


def host_of(configuration: Json) -> str:
    """Returns the DNS name by which the API server calls the webhook."""
    if not configuration.get("webhooks"):
        raise SourceError("the webhook's configuration is empty; `helm upgrade` restores it")
    address = configuration["webhooks"][0]["clientConfig"]
    if service := address.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(address["url"]).hostname)
