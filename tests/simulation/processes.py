"""Runs trimtab's real operator, webhook and `rebalance` against the simulated cluster."""

import asyncio
import itertools
import math
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from unittest.mock import patch

import msgspec

from tests.simulation.cluster import NAMESPACE
from tests.simulation.history import SimulatedSizer
from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.cluster.client import fence, watching
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpClient
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.informers import informer
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.features.rebalance.settings import read_settings
from trimtab.features.rebalance.workflow.cycle import Rebalancer
from trimtab.operator import logs
from trimtab.operator.automation.controller import automate
from trimtab.operator.automation.release import release
from trimtab.operator.options import OperatorOptions
from trimtab.operator.sizing.controller import size
from trimtab.operator.state import OperatorSettings, OperatorState
from trimtab.operator.webhook.admission import Admitter
from trimtab.operator.webhook.cache import WebhookCache
from trimtab.operator.webhook.review import AdmissionRequest
from trimtab.usage.live.feed import Feed
from trimtab.usage.live.sampler import Sampler

_SECONDS_TO_RESTART = 20
_COMMAND = "command"


def _access(process):
    """Returns an Access whose context names the process. No request leaves this interpreter."""
    return Access(process, "http://simulated.invalid", "trimtab")


class _Settings(OperatorSettings):
    def __init__(self, process, cluster):
        self._process, self._cluster = process, cluster
        super().__init__(_operator_options())

    def access(self):
        return _access(self._process)

    def sizer(self):
        return SimulatedSizer(self._cluster)


@cache
def _operator_options():
    return OperatorOptions({"allow": ["automation"], "identity": "leader"})


@cache
def _rebalance_settings():
    return read_settings(RebalanceOptions({"by": "requests", "apply": True}))


class Processes:
    """Starts and kills trimtab's processes. A killed operator is restarted."""

    def __init__(self, cluster):
        self._cluster, self._api = cluster, cluster.api
        self._running, self._numbers = {}, itertools.count(1)  # tasks, by the name of the process
        self.writes_until_crash = math.inf
        self.started = time.time()  # when the operator last started, or will start
        self.errors = []  # the exceptions that nothing was meant to raise
        self._api.before_request = self._check_alive
        self._api.after_write.append(self._count_write)

    @contextmanager
    def connected(self):
        """Sends every Client's requests and watches to the fake API server."""

        async def enter(client, *_):
            return client

        def request(client, *arguments, **more):
            return self._api.request(client, *arguments, **more)

        async def leave(*_):
            pass

        with ExitStack() as stack:
            for each in (
                patch.multiple(HttpClient, request=request, __aenter__=enter, __aexit__=leave),
                patch.object(watching, "list_and_watch", self._api.list_and_watch),
                patch.object(informer, "uptime", lambda: 0),  # a quiet watch is never stale
                patch.object(fence, "uptime", lambda: 0),
                patch.object(logs._handler, "handle", self._on_log),
            ):
                stack.enter_context(each)
            yield

    def client(self):
        """Returns the client of a command that is quick, and never crashes."""
        return Client(_access(_COMMAND))

    def _start_operator(self, after=0):
        self.started = time.time() + after
        self._start("operator", self._operate, after)

    def start_webhook(self):
        if not self._find("webhook"):
            self._start("webhook", self._serve_webhook)

    def start_rebalance(self):
        """Returns the name of the new process, or None if the last one is still running."""
        return None if self._find("rebalance") else self._start("rebalance", self._rebalance)

    async def uninstall(self):
        """Stops the operator for good, and runs the chart's pre-delete hook."""
        for program in ("operator", "webhook"):
            if process := self._find(program):
                self._running.pop(process).cancel()
        with suppress(SourceError):  # it names the pods that it could not resize
            await release(_access(_COMMAND), ("trimtab", "trimtab"), lambda text: None)

    def install(self):
        self.start_webhook()
        if not self._find("operator"):
            self._start_operator()

    def kill(self, program):
        """Ends a process at once, so that it makes no further request."""
        if process := self._find(program):
            self._running.pop(process).cancel()
            if program == "operator":
                self._start_operator(_SECONDS_TO_RESTART)

    def _find(self, program):
        return next((name for name in self._running if name.startswith(program)), None)

    def _start(self, program, work, *arguments):
        def ended(task):
            self._running.pop(process, None)
            if not task.cancelled() and task.exception():
                self.errors.append(task.exception())

        process = f"{program} {next(self._numbers)}"
        self._running[process] = asyncio.create_task(work(process, *arguments))
        self._running[process].add_done_callback(ended)
        return process

    def _check_alive(self, client):
        if client.access.context not in (_COMMAND, *self._running):
            raise asyncio.CancelledError

    def _count_write(self, client, *_):
        self.writes_until_crash -= client.access.context != _COMMAND
        if not self.writes_until_crash:
            self.writes_until_crash = math.inf
            self.kill(client.access.context.split()[0])
            raise asyncio.CancelledError  # it never sees the reply

    def _on_log(self, record):
        if "Traceback" in record.msg or "please report this" in record.msg:
            self.errors.append(RuntimeError(msgspec.json.decode(record.msg)["message"]))

    async def _operate(self, process, after):
        await asyncio.sleep(after)
        client = Client(_access(process))
        state = OperatorState(_Settings(process, self._cluster), client, client)
        state.leadership.fence = fence.Fence(math.inf)

        async def lead():
            while not state.synced:
                await asyncio.sleep(0.01)
            await together(size(state), automate(state))

        await together(state.run(), lead())

    async def _serve_webhook(self, process):
        async def review(pod, dry_run):
            raw = msgspec.Raw(msgspec.json.encode(pod))
            request = AdmissionRequest("1", NAMESPACE, "CREATE", dry_run=dry_run, object=raw)
            return (await admitter.admit(request)).patch

        known = WebhookCache(Client(_access(process)))
        admitter, self._api.webhook = Admitter(known), review
        try:
            await known.run()
        finally:
            self._api.webhook = None

    async def _rebalance(self, process):
        feed = Feed(Sampler(Client(_access(process))), ["metrics-api"])
        await Rebalancer(feed, _rebalance_settings(), lambda text: None).cycle()
