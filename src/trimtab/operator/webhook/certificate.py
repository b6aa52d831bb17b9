"""Keeps the certificate that this replica shows, the Secret and the caBundle in step."""

import asyncio
import time
from contextlib import suppress

from trimtab.base.errors import TrimtabError
from trimtab.base.tasks import together
from trimtab.base.times import SECOND, format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.registration import CONFIGURATIONS, Identity, Registration
from trimtab.cluster.informers.informer import Informer
from trimtab.operator.logs import log
from trimtab.operator.webhook import keys

_LOOK_SECONDS = 60  # besides whenever either object changes
_RETRY_SECONDS = 2
_LEAST_GAP_SECONDS = 0.25  # so that a fight over the caBundle cannot flood the API server


class Keeper:
    def __init__(self, client: Client, secret: tuple[str, str], configuration: str) -> None:
        self._registration = Registration(client, *secret, configuration)
        self._changed = asyncio.Event()
        self._watches = [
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

    def shown(self) -> keys.KeyPair | None:
        """Any thread may ask."""
        pairs = self._pairs
        return keys.to_show(pairs, _now()) if pairs else None

    async def run(self) -> None:
        """Until cancelled."""
        await together(self._keep(), *(each.run() for each in self._watches))

    async def _keep(self) -> None:
        while True:
            self._changed.clear()
            try:
                await self._settle()
                self.problem = ""
            except TrimtabError as error:
                if str(error) != self.problem:
                    log("certificate-failing", str(error), "warning")
                self.problem = str(error)
            await asyncio.sleep(_LEAST_GAP_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if self.problem else _LOOK_SECONDS):
                    await self._changed.wait()

    async def _settle(self) -> None:
        pairs: list[keys.KeyPair] = []

        def identity_for(host: str, stored: bytes) -> Identity:
            pairs[:] = keys.to_keep(keys.decode(stored), self._pairs, host, _now())
            return Identity(keys.encode(pairs), keys.bundle(pairs))

        written = await self._registration.settle(identity_for)
        self._pairs = pairs
        if written:
            until = format_time(pairs[-1].expires)
            log("certificate", f"wrote the {' and the '.join(written)}; it holds until {until}")


def _version(item: dict[str, dict[str, str]]) -> str:
    return item["metadata"]["resourceVersion"]


def _now() -> int:
    return int(time.time() * SECOND)
