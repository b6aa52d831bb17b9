"""/healthz, /readyz and /metrics."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from trimtab.base.errors import InputError

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serving(
    address: tuple[str, int],
    registry: CollectorRegistry,
    is_alive: Callable[[], bool],
    is_ready: Callable[[], bool],
) -> AsyncIterator[int]:
    """Gives the port. No outage of the API server fails a probe, since a restart would not help."""

    async def health(request: web.Request) -> web.Response:
        return _answer(is_alive(), "a duty's thread has ended")

    async def readiness(request: web.Request) -> web.Response:
        return _answer(is_ready(), "the cluster has not been listed yet")

    async def metrics(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": _TEXT_FORMAT})

    application = web.Application()
    routes = {"/healthz": health, "/readyz": readiness, "/metrics": metrics}
    application.add_routes(web.get(path, handler) for path, handler in routes.items())
    async with listening(application, address, "--listen") as port:
        yield port


@asynccontextmanager
async def listening(
    application: web.Application,
    address: tuple[str, int],
    flag: str,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[int]:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, port = address
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot listen ({error}); give another {flag}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _answer(well: bool, otherwise: str) -> web.Response:
    return web.Response(status=200 if well else 503, text=f"{'ok' if well else otherwise}\n")
