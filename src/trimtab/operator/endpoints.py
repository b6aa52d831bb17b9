"""Serves /healthz, /readyz and /metrics, for both the operator and the webhook."""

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
    """Serves the probes and the metrics while the context is open, and yields the port."""

    async def health(request: web.Request) -> web.Response:
        return _answer(is_alive(), "a controller's thread has ended")

    async def readiness(request: web.Request) -> web.Response:
        return _answer(is_ready(), "the cluster has not been listed yet")

    async def metrics(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": _TEXT_FORMAT})

    # An outage of the API server fails neither probe, since a restart would not help.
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
    """Serves an application and yields its port. An error names `flag`, which set the address."""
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


def _answer(ok: bool, otherwise: str) -> web.Response:
    return web.Response(status=200 if ok else 503, text=f"{'ok' if ok else otherwise}\n")
