"""The process. The main loop only answers; the watches and the certificate have a thread."""

import asyncio
import gc
import signal
import ssl
import sys
import threading
import time
import traceback
from concurrent.futures import Future
from typing import Any

import msgspec
from aiohttp import web

from trimtab.base.errors import InputError
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access, load_access
from trimtab.operator.announcing import Announcer
from trimtab.operator.endpoints import listening, serving
from trimtab.operator.logs import log, never_waiting, relay_libraries
from trimtab.operator.options import WebhookOptions
from trimtab.operator.webhook import review
from trimtab.operator.webhook.admitting import Admitter, Verdict
from trimtab.operator.webhook.cache import Memory
from trimtab.operator.webhook.certificate import Keeper
from trimtab.operator.webhook.metrics import Metrics

MOST_BODY_BYTES = 2**20  # a larger pod is created as it is, and holds up no other
_POLL_SECONDS = 0.1
# An answer waits this long for the watches' thread at each system call, during a long list.
_SWITCH_SECONDS = 0.0005
_YOUNG_OBJECTS = 5000  # the command line's many more would make each collection a pause


def serve(options: WebhookOptions) -> None:
    """Until SIGTERM or SIGINT."""
    options.check()
    access = load_access(options.kubeconfig, options.context)
    relay_libraries()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_YOUNG_OBJECTS)
    started: Future[tuple[Memory, Keeper]] = Future()
    watching = threading.Thread(
        target=asyncio.run, args=[_watch(options, access, started)], name="watches", daemon=True
    )
    with never_waiting():
        watching.start()
        asyncio.run(_serve(options, *started.result(), watching))
    log("stopped", "stopped")


async def _watch(
    options: WebhookOptions, access: Access, started: Future[tuple[Memory, Keeper]]
) -> None:
    try:
        async with Client(access) as client:
            memory = Memory(client)
            keeper = Keeper(client, options.secret, options.configuration)
            started.set_result((memory, keeper))
            await together(memory.run(), keeper.run(), _announce(memory))
    except Exception as error:  # noqa: BLE001 (the main thread reports it)
        if started.done():
            log("failed", traceback.format_exc(), "error")
        else:
            started.set_exception(error)


async def _announce(memory: Memory) -> None:
    announcer, frozen = Announcer(), False
    while True:
        if memory.synced and not frozen:
            gc.freeze()  # so that no later collection walks all that is known
            frozen = True
        announcer.watches(memory, workloads=len(memory.recommendations))
        await asyncio.sleep(_POLL_SECONDS)


async def _serve(
    options: WebhookOptions, memory: Memory, keeper: Keeper, watching: threading.Thread
) -> None:
    stopping, metrics = asyncio.Event(), Metrics(memory, keeper)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    def is_ready() -> bool:
        return memory.synced and keeper.shown() is not None

    admissions = _application(Admitter(memory), metrics, watching)
    async with (
        serving(options.listen, metrics.registry, watching.is_alive, is_ready) as port,
        listening(admissions, options.listen_tls, "--listen-tls", _tls(keeper)) as tls_port,
    ):
        log("started", f"listening on ports {port} and {tls_port}", port=port, tls_port=tls_port)
        await stopping.wait()


def _tls(keeper: Keeper) -> ssl.SSLContext:
    def choose(connection: Any, name: str | None, context: object) -> int | None:
        if not (pair := keeper.shown()):
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = pair.context
        return None

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.sni_callback = choose
    return context


def _application(
    admitter: Admitter, metrics: Metrics, watching: threading.Thread
) -> web.Application:
    async def verdict_on(request: review.Request) -> Verdict:
        if not watching.is_alive():
            return Verdict("stale")
        try:
            return await admitter.admit(request) if request.creates_pod else Verdict("not-a-pod")
        except (msgspec.DecodeError, InputError, RecursionError):
            return Verdict("unreadable")  # the API server checks a pod only after its webhooks
        except Exception:  # noqa: BLE001 (no fault may stop a pod)
            log("failed", traceback.format_exc(), "error")
            return Verdict("failed")

    async def size(http: web.Request) -> web.Response:
        began = time.perf_counter()
        try:
            request = review.read_request(await http.read())
        except (ValueError, msgspec.DecodeError, RecursionError, ConnectionError):
            raise web.HTTPBadRequest(text="send an AdmissionReview as JSON\n") from None
        verdict = await verdict_on(request)
        if not request.dry_run:
            metrics.answered(verdict.result, time.perf_counter() - began)
        if verdict.patch and not request.dry_run:
            facts = {"namespace": request.namespace, "workload": verdict.workload}
            log("admitted", f"patched a new pod: {verdict.result}", "info", **facts)
        return web.json_response(body=review.answer(request.uid, verdict.patch))

    application = web.Application(client_max_size=MOST_BODY_BYTES)
    application.router.add_post("/size", size)
    return application
