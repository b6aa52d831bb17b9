"""Keeps the nodes' smoothed usage current in the background, for `trimtab.Collector`."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Self

from trimtab.base.errors import InputError, SourceError
from trimtab.base.tasks import ticks
from trimtab.base.times import SECOND, format_duration
from trimtab.base.values import DURATION, Duration, FilePath, as_text
from trimtab.usage.live.averages import Averages
from trimtab.usage.live.feed import Feed, failure_notes, open_feed
from trimtab.usage.live.model import LiveUsage
from trimtab.usage.live.options import CollectorOptions


class NodeCollector:
    """Polls and smooths nodes' usage, for the Collector or code with its own event loop."""

    def __init__(self, feed: Feed, selector: str = "") -> None:
        self._feed = feed
        self._selector = selector
        self._averages: Averages[str] = Averages()
        self.synced = False
        self.error: str | None = None

    async def collect(self) -> None:
        """Polls the nodes' usage once. A failure is stored in `error`, not raised."""
        identities = None
        try:
            identities = await self._feed.sampler.node_identities(self._selector)
            readings, failures = await self._feed.nodes(self._selector)
        except SourceError as error:
            readings, self.error = {}, str(error)
        else:
            self.error = " ".join(note.message for note in failure_notes(failures)) or None
        if identities == {} and self._selector:
            self.error = f"no node has the labels {self._selector}; check the selector"
        if identities is not None:
            self._averages = self._averages.updated(identities, readings)
        self.synced = self.synced or any(not usage.stale for usage in self.nodes().values())

    def nodes(self) -> dict[str, LiveUsage]:
        averages, now = self._averages, self._feed.sampler.now()
        return {name: usage for name in averages if (usage := averages.usage(name, now))}

    def node(self, name: str) -> LiveUsage:
        if usage := self._averages.usage(name, self._feed.sampler.now()):
            return usage
        raise SourceError(f'unable to find node "{name}" in the collected metrics')


class Collector:
    """Follows the usage of the nodes that match `selector`, for as long as its `with` block lasts.

    It polls in a thread of its own. Reads never wait for the cluster, and are safe from any thread.
    """

    def __init__(
        self,
        *,
        kubeconfig: FilePath | None = None,
        context: str | None = None,
        selector: str | None = None,
        refresh: Duration = "5s",
    ) -> None:
        given = {"kubeconfig": kubeconfig, "context": context, "selector": selector}
        self._options = CollectorOptions({**given, "refresh": refresh})
        self._selector, self._period = self._options.selector or "", self._options.refresh
        self._synced = threading.Event()
        self._started: Future[NodeCollector] = Future()
        self._thread = threading.Thread(target=self._run, name="trimtab-collector", daemon=True)

    def __enter__(self) -> Self:
        if self._thread.ident:
            raise InputError("a Collector runs only once; make a new one")
        self._thread.start()
        self._started.result()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(RuntimeError):  # its loop has ended already
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    @property
    def synced(self) -> bool:
        """Whether any node has had a fresh reading yet."""
        return self._synced.is_set()

    @property
    def error(self) -> str | None:
        """What went wrong in the latest round, if anything did."""
        return self._rounds.error

    def wait_until_synced(self, timeout: Duration = "1m") -> None:
        """Waits for a fresh reading. On a timeout it raises SourceError with the cause."""
        rounds, longest = self._rounds, DURATION.parse(as_text(timeout))
        if not self._synced.wait(longest / SECOND):
            reason = rounds.error or f"no node had a fresh reading in {format_duration(longest)}"
            raise SourceError(f"unable to wait for metrics collector to sync: {reason}")

    def nodes(self) -> dict[str, LiveUsage]:
        """Gives, by name, the usage of every node that has had a reading and still exists."""
        return self._rounds.nodes()

    def node(self, name: str) -> LiveUsage:
        """Gives one node's usage. It raises SourceError if the node is not among `nodes()`."""
        return self._rounds.node(name)

    @property
    def _rounds(self) -> NodeCollector:
        if not self._started.done():
            raise InputError("the Collector has not started; use it in a `with` block")
        return self._started.result()

    def _run(self) -> None:
        try:
            with suppress(asyncio.CancelledError):
                asyncio.run(self._follow())
        except Exception as error:  # noqa: BLE001 (it belongs to the caller's thread)
            if self._started.done():
                self._rounds.error = f"the collector has stopped: {error}"
            else:
                self._started.set_exception(error)

    async def _follow(self) -> None:
        async with open_feed(self._options, ["metrics-api", "kubelets"]) as feed:
            rounds = NodeCollector(feed, self._selector)

            async def follow() -> None:
                async for _ in ticks(self._period):
                    await rounds.collect()
                    if rounds.synced:
                        self._synced.set()

            self._task = asyncio.create_task(follow())
            self._started.set_result(rounds)
            await self._task
