"""Keeps the serving certificate, its Secret and the webhook's configuration in step."""

import asyncio
import hmac
import time
from contextlib import suppress

from trimtab.base.errors import TrimtabError
from trimtab.base.tasks import together
from trimtab.base.times import SECOND, format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.registration import CONFIGURATIONS, Registration, WebhookKeys
from trimtab.cluster.informers.informer import Informer
from trimtab.operator.logs import log
from trimtab.operator.webhook import keys

_RESYNC_SECONDS = 60  # it also reconciles whenever either object changes
_RETRY_SECONDS = 2
_MIN_GAP_SECONDS = 0.25  # so that a fight over the caBundle cannot flood the API server


class CertificateManager:
    def __init__(self, client: Client, secret: tuple[str, str], configuration: str) -> None:
        self._registration = Registration(client, *secret, configuration)
        self._changed = asyncio.Event()
        self._informers = [
            Informer(
                client, path, dict, _version, named=name, changed=lambda *_: self._changed.set()
            )
            for path, name in (
                (self._registration.secrets, secret[1]),
                (CONFIGURATIONS, configuration),
            )
        ]
        self._pairs: list[keys.KeyPair] = []
        self.problem = ""

    def current(self) -> keys.KeyPair | None:
        """Returns the key pair to serve now, or None if none exists yet. Any thread may call it."""
        pairs = self._pairs
        return keys.to_serve(pairs, _now()) if pairs else None

    def is_secret_path(self, path: str) -> bool:
        """Whether a request's path belongs to one of the key pairs. Any thread may call it."""
        given = path.encode(errors="replace")
        return any(hmac.compare_digest(given, each.path.encode()) for each in self._pairs)

    async def run(self) -> None:
        await together(self._reconcile_forever(), *(each.run() for each in self._informers))

    async def _reconcile_forever(self) -> None:
        while True:
            self._changed.clear()
            try:
                await self._reconcile()
                self.problem = ""
            except TrimtabError as error:
                if str(error) != self.problem:
                    log("certificate-failing", str(error), "warning")
                self.problem = str(error)
            await asyncio.sleep(_MIN_GAP_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if self.problem else _RESYNC_SECONDS):
                    await self._changed.wait()

    async def _reconcile(self) -> None:
        pairs: list[keys.KeyPair] = []

        def identity_for(host: str, stored: bytes) -> WebhookKeys:
            now = _now()
            pairs[:] = keys.to_keep(keys.decode(stored), self._pairs, host, now)
            path = keys.to_serve(pairs, now).path
            return WebhookKeys(keys.encode(pairs), keys.bundle(pairs), path)

        written = await self._registration.reconcile(identity_for)
        self._pairs = pairs
        if written:
            until = format_time(pairs[-1].expires)
            log("certificate", f"wrote the {' and the '.join(written)}; it is valid until {until}")


def _version(item: dict[str, dict[str, str]]) -> str:
    return item["metadata"]["resourceVersion"]


def _now() -> int:
    return int(time.time() * SECOND)
