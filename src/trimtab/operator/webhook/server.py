"""Runs the webhook's process. The main thread answers; informers and certificates have another."""

import asyncio
import gc
import ssl
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import Histogram

from trimtab.base.errors import InputError
from trimtab.base.tasks import stop_event, together
from trimtab.base.times import SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access, load_access
from trimtab.operator.endpoints import listening, serving
from trimtab.operator.logs import ChangeLogger, log, queued_logging, relay_libraries
from trimtab.operator.metrics import ProcessMetrics
from trimtab.operator.options import WebhookOptions
from trimtab.operator.webhook import review
from trimtab.operator.webhook.admission import Admission, Admitter
from trimtab.operator.webhook.cache import WebhookCache
from trimtab.operator.webhook.certificate import CertificateManager

MAX_BODY_BYTES = 2**20  # a larger pod is created as it is, and holds up no other
_POLL_SECONDS = 0.1
# During a long list, an answer waits this long for the GIL after each system call.
_SWITCH_SECONDS = 0.0005
_YOUNG_OBJECTS = 5000  # the command line's higher GC threshold would cause long pauses
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.25, 1)


class _Metrics(ProcessMetrics):
    def __init__(self, cache: WebhookCache, certs: CertificateManager) -> None:
        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            self.gauge(f"webhook_{name}", meaning).set_function(read)

        def expiry() -> float:
            return pair.expires / SECOND if (pair := certs.current()) else 0

        super().__init__()
        gauge("watches_fresh", "1 while the webhook may size pods.", lambda: cache.fresh)
        gauge("workloads", "Automated workloads.", lambda: len(cache.recommendations))
        gauge("certificate_expiry_timestamp_seconds", "When the certificate expires.", expiry)
        self.admissions = self.counter("webhook_admissions", "Answers, except dry runs.", "result")
        name = "trimtab_webhook_admission_seconds"
        self.seconds = Histogram(name, "Time to answer.", buckets=_BUCKETS, registry=self.registry)


def serve(options: WebhookOptions) -> None:
    """Runs the webhook until SIGTERM or SIGINT."""
    options.check()
    access = load_access(options.kubeconfig, options.context)
    relay_libraries()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_YOUNG_OBJECTS)
    started: Future[tuple[WebhookCache, CertificateManager]] = Future()
    watching = threading.Thread(
        target=asyncio.run, args=[_watch(options, access, started)], name="watches", daemon=True
    )
    with queued_logging():
        watching.start()
        asyncio.run(_serve(options, *started.result(), watching))
    log("stopped", "stopped")


async def _watch(
    options: WebhookOptions,
    access: Access,
    started: Future[tuple[WebhookCache, CertificateManager]],
) -> None:
    try:
        async with Client(access) as client:
            cache = WebhookCache(client)
            certs = CertificateManager(client, options.secret, options.configuration)
            started.set_result((cache, certs))
            await together(cache.run(), certs.run(), _log_changes(cache))
    except Exception as error:  # noqa: BLE001 (the main thread reports it)
        if started.done():
            log("failed", traceback.format_exc(), "error")
        else:
            started.set_exception(error)


async def _log_changes(cache: WebhookCache) -> None:
    changes, frozen = ChangeLogger(), False
    while True:
        if cache.synced and not frozen:
            gc.freeze()  # so that no later collection walks the whole cache
            frozen = True
        changes.watches(cache, workloads=len(cache.recommendations))
        await asyncio.sleep(_POLL_SECONDS)


async def _serve(
    options: WebhookOptions,
    cache: WebhookCache,
    certs: CertificateManager,
    watching: threading.Thread,
) -> None:
    stopping, metrics = stop_event(), _Metrics(cache, certs)

    def is_ready() -> bool:
        return cache.synced and certs.current() is not None

    admissions = _application(Admitter(cache), certs, metrics, watching)
    async with (
        serving(options.listen, metrics.registry, watching.is_alive, is_ready) as port,
        listening(admissions, options.listen_tls, "--listen-tls", _tls(certs)) as tls_port,
    ):
        log("started", f"listening on ports {port} and {tls_port}", port=port, tls_port=tls_port)
        await stopping.wait()


def _tls(certs: CertificateManager) -> ssl.SSLContext:
    """Makes a TLS context that picks the current certificate at each handshake."""

    def choose(connection: Any, name: str | None, context: object) -> int | None:
        if not (pair := certs.current()):
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = pair.context
        return None

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.sni_callback = choose
    return context


def _application(
    admitter: Admitter, certs: CertificateManager, metrics: _Metrics, watching: threading.Thread
) -> web.Application:
    async def admit(request: review.AdmissionRequest) -> Admission:
        if not watching.is_alive():
            return Admission("stale")
        try:
            return await admitter.admit(request) if request.creates_pod else Admission("not-a-pod")
        except (msgspec.DecodeError, InputError, RecursionError):
            return Admission("unreadable")  # the API server checks a pod only after its webhooks
        except Exception:  # noqa: BLE001 (no bug may block a pod)
            log("failed", traceback.format_exc(), "error")
            return Admission("failed")

    async def size(http: web.Request) -> web.Response:
        if not certs.is_secret_path(http.path):
            raise web.HTTPNotFound
        began = time.perf_counter()
        try:
            request = review.read_request(await http.read())
        except (ValueError, msgspec.DecodeError, RecursionError, ConnectionError):
            raise web.HTTPBadRequest(text="send an AdmissionReview as JSON\n") from None
        result = await admit(request)
        if not request.dry_run:
            metrics.admissions.labels(result.code).inc()
            metrics.seconds.observe(time.perf_counter() - began)
        if result.patch and not request.dry_run:
            fields = {"namespace": request.namespace, "workload": result.workload}
            log("admitted", f"patched a new pod: {result.code}", "info", **fields)
        return web.json_response(body=review.answer(request.uid, result.patch))

    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.router.add_post("/size/{secret}", size)
    return application
