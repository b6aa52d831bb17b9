"""Writes the webhook's keys to its Secret, and its certificate and path to its configuration.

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
    path: str  # for the API server to call


class Registration:
    def __init__(self, client: Client, namespace: str, secret: str, configuration: str) -> None:
        self._client = client
        self.secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self.secret, self.configuration = secret, configuration

    async def reconcile(self, keys_for: Callable[[str, bytes], WebhookKeys]) -> list[str]:
        """Brings the Secret and the configuration up to date, and returns the kinds it wrote.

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
            keys = base64.b64encode(wanted.keys).decode()
            stale = {
                f"/webhooks/{index}/clientConfig": address
                for index, each in enumerate(configuration["webhooks"])
                if (address := _client_config(each["clientConfig"], wanted)) != each["clientConfig"]
            }
            try:
                if data.get(KEYS) != keys:
                    await self._swap(self.secrets, secret, {"/data": data | {KEYS: keys}})
                    written.append(secret["kind"])
                if stale:
                    await self._swap(CONFIGURATIONS, configuration, stale)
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


def _client_config(current: Json, wanted: WebhookKeys) -> Json:
    """Returns a webhook's clientConfig with the wanted CA bundle and path."""
    trusting = current | {"caBundle": base64.b64encode(wanted.bundle).decode()}
    if service := current.get("service"):
        return trusting | {"service": service | {"path": wanted.path}}
    return trusting | {"url": urlsplit(current["url"])._replace(path=wanted.path).geturl()}


def host_of(configuration: Json) -> str:
    """Returns the DNS name by which the API server calls the webhook."""
    if not configuration.get("webhooks"):
        raise SourceError("the webhook's configuration is empty; `helm upgrade` restores it")
    address = configuration["webhooks"][0]["clientConfig"]
    if service := address.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(address["url"]).hostname)
