"""Runs one sizing pass over a Snapshot, from the cache or from the source of history."""

from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from pathlib import Path

from trimtab.base.errors import InputError, SourceError
from trimtab.base.tasks import WeightedSemaphore, as_finished
from trimtab.base.times import Span
from trimtab.cluster.client.kubeconfig import Access
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.logic.namespaces import NamespacePlanner, ProfileCallback
from trimtab.features.recommend.workflow.history import HistoryReader, HistorySource
from trimtab.features.recommend.workflow.request import ScanRequest
from trimtab.features.recommend.workflow.scan import describe_source_error, now
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Workload
from trimtab.operator.sizing.cached import CachedProfiles, Rows, SizingTask, rows_of
from trimtab.operator.sizing.sources import HistorySources, SourceName
from trimtab.sizing.settings import Settings
from trimtab.usage.cache.database import Cache
from trimtab.usage.sources.prometheus.settings import BackendSettings
from trimtab.usage.sources.prometheus.usage import CONTAINERS_AT_ONCE, running_containers

SettingsFor = Callable[[Workload], Settings | None]  # None leaves the workload out
CallbackFor = Callable[[Sequence[Workload]], ProfileCallback | None]  # the result must pickle


@dataclass(frozen=True)
class SizedNamespace:
    namespace: Namespace
    rows: Rows
    window: Span
    source: SourceName
    problem: str | None = None  # why there are no rows; earlier Recommendations stay
    warning: str | None = None  # the rows are good, but the Profiles could not be cached
    callback: ProfileCallback | None = None  # it has been called with each Profile


class Sizer:
    """Sizes namespaces from usage history. Only one pass at a time may read the history source."""

    def __init__(
        self,
        access: Access,
        options: BackendSettings,
        recordings: Path,
        request: ScanRequest,
        *,
        recorded: bool = False,
    ) -> None:
        self._options = options
        self._request = request
        self._sources = HistorySources(
            access, options, recordings, request.job_label, recorded=recorded
        )
        self._outdated: set[str] = set()  # namespaces whose last refresh could not be cached

    @property
    def refusal(self) -> str | None:
        """How a metrics backend last refused the operator, or None if it no longer does."""
        return self._sources.refusal

    async def source(self, snapshot: Snapshot) -> SourceName:
        """Finds the source of history. While that is "recording", the caller must record usage."""
        await self._sources.search(snapshot, self._request.window(now()))
        return self._sources.name(snapshot)

    async def size(
        self,
        snapshot: Snapshot,
        settings_for: SettingsFor,
        *,
        refresh: bool,
        only: Collection[str] | None = None,
        callback_for: CallbackFor = lambda workloads: None,
        cached_only: bool = False,
    ) -> AsyncGenerator[SizedNamespace]:
        """Sizes the snapshot's namespaces, and yields each result once, in any order.

        Without `refresh`, the source is read only for a namespace that has no usable cached
        Profiles, or whose strategy needs raw samples. `cached_only` skips such namespaces.
        """
        nodes, window = NodeSizes(snapshot), self._request.window(now())
        source, cache = self._sources.name(snapshot), self._cache(self._sources.identity(snapshot))
        cached, unread = [], []
        for namespace in snapshot.namespaces:
            if only is not None and namespace.name not in only:
                continue
            selected = self._request.selection.of(namespace)
            settings = {each.key: found for each in selected if (found := settings_for(each))}
            workloads = [each for each in selected if each.key in settings]
            task = SizingTask(namespace, workloads, settings, callback_for(workloads))
            planner = task.planner(nodes, window)
            if not workloads:
                yield SizedNamespace(namespace, {}, window, source)
            elif refresh or not cache or planner.needs_samples or namespace.name in self._outdated:
                unread.append(planner)
            else:
                cached.append(task)
        if cache:
            async with aclosing(CachedProfiles(cache, nodes, window).size_all(cached)) as results:
                async for task, result in results:
                    if result:
                        rows, span, callback = result
                        yield SizedNamespace(task.namespace, rows, span, source, callback=callback)
                    else:
                        unread.append(task.planner(nodes, window))
        if unread and not cached_only:
            async with aclosing(self._from_source(snapshot, unread, window)) as read:
                async for sized in read:
                    yield sized

    async def _from_source(
        self, snapshot: Snapshot, planners: list[NamespacePlanner], window: Span
    ) -> AsyncGenerator[SizedNamespace]:
        containers = WeightedSemaphore(CONTAINERS_AT_ONCE)  # it bounds the pass's memory

        def failed(planner: NamespacePlanner, error: Exception) -> SizedNamespace:
            source = self._sources.name(snapshot)
            return SizedNamespace(planner.namespace, {}, window, source, describe_error(error))

        async def read(planner: NamespacePlanner) -> SizedNamespace:
            try:
                if backend:
                    async with containers.holding(running_containers(planner.namespace)):
                        return await self._read(planner, backend, "prometheus", backend.identity)
                identity = self._sources.recording_identity(snapshot)
                with self._sources.recording(snapshot, window) as recorded:
                    return await self._read(planner, recorded, "recording", identity)
            except Exception as error:  # noqa: BLE001 (one odd namespace must not end the pass)
                return failed(planner, error)

        async with AsyncExitStack() as stack:
            try:
                backend = await self._sources.open_backend(stack, snapshot, window)
            except (SourceError, InputError) as error:
                for planner in planners:
                    yield failed(planner, error)
                return
            planners.sort(key=lambda planner: -running_containers(planner.namespace))
            at_once = self._options.settings.concurrency if backend else 1
            async with aclosing(as_finished(map(read, planners), at_once)) as finished:
                async for sized in finished:
                    yield sized
        if cache := self._cache(""):
            cache.tidy()

    async def _read(
        self, planner: NamespacePlanner, source: HistorySource, name: SourceName, identity: str
    ) -> SizedNamespace:
        namespace, window, cache = planner.namespace, planner.window, self._cache(identity)
        reader = HistoryReader(source, cache, window, now(), keeps_window=True)
        history = await reader.read_for(planner)
        warning = cache.problem if cache and not cache.writable else None
        (self._outdated.add if warning else self._outdated.discard)(namespace.name)
        rows = rows_of(planner, history)
        return SizedNamespace(namespace, rows, window, name, None, warning, planner.on_profile)

    def _cache(self, identity: str | None) -> Cache | None:
        folder = self._options.cache_dir
        return Cache(folder, identity) if folder and identity is not None else None


def describe_error(error: Exception) -> str:
    if isinstance(error, SourceError):
        return describe_source_error(error)
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {error}; please report this"
