"""Scans a live cluster: it reads a Snapshot, and then reads and sizes each namespace's history."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Literal

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.base.tasks import in_background, run, together
from trimtab.base.times import SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.permissions import server_version
from trimtab.cluster.snapshot.inherited import InheritedMetadata
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.recommend.logic.namespaces import NamespacePlanner
from trimtab.features.recommend.logic.report import ReportBuilder, hints
from trimtab.features.recommend.model.report import Cluster, Report
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.cli_policies import (
    ListedPolicies,
    OverriddenPolicies,
    read_policies,
    with_published_settings,
)
from trimtab.features.recommend.workflow.history import HistoryReader
from trimtab.features.recommend.workflow.published import published_report
from trimtab.features.recommend.workflow.recorded import add_recorded
from trimtab.features.recommend.workflow.request import ScanRequest
from trimtab.features.recommend.workflow.usage_gaps import UsageGaps
from trimtab.k8s.snapshot import Snapshot
from trimtab.usage.cache.database import Cache
from trimtab.usage.sources.prometheus.connection import Connection, NoBackendError, connect
from trimtab.usage.sources.prometheus.discovery import Verifier
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.naming import Naming
from trimtab.usage.sources.prometheus.settings import BackendSettings, read_backend_settings
from trimtab.usage.sources.prometheus.source import NO_USAGE, open_prometheus
from trimtab.usage.sources.prometheus.usage import running_containers
from trimtab.usage.sources.recording.database import data_folder, recording_path

_NO_OPERATOR = (
    "Nor can any Recommendation of trimtab's operator be read. Either give --prometheus URL, or "
    "ask an administrator to install the operator, whose Recommendations need only the `view` role."
)


def now() -> int:
    """Returns the current time rounded up to a second, so a window includes the latest events."""
    return (int(time.time()) + 1) * SECOND


def scan_cluster(
    options: RecommendOptions, request: ScanRequest, progress: Callable[[float], None]
) -> Report:
    options.namespaces()  # refuses a wrong one
    backend = read_backend_settings(options)
    recorded, recordings = options.recorded, data_folder(options.data_dir)
    if recorded and backend.where.address:
        raise InputError("--recorded and --prometheus are two sources; keep one")
    client = Client(load_access(options.kubeconfig, options.context))
    return run(_scan(client, options, None if recorded else backend, recordings, request, progress))


async def _scan(
    client: Client,
    given: RecommendOptions,
    options: BackendSettings | None,
    recordings: Path,
    request: ScanRequest,
    progress: Callable[[float], None],
) -> Report:
    """Scans with the metrics backend, or with a recording if no `options` are set.

    If no backend was named and none is found, it uses a recording, or else the Recommendations.
    """
    verifier: asyncio.Future[Verifier] = asyncio.Future()  # it needs the Snapshot's pods
    async with (
        client,
        AsyncExitStack() as stack,
        in_background(_connect(stack, client, options, request, verifier)) as connecting,
    ):
        reading = _read_cluster(client, request, everywhere=given.all_namespaces)
        both: list[Any] = await together(reading, _version(client))
        (snapshot, policies), kubernetes = both
        window = request.window(now())
        governed = policies.listed or policies.forbidden
        policy_of = OverriddenPolicies(policies, given, request.settings).of if governed else None
        builder = request.builder(snapshot, window, policy_of)
        unread = policies.notes(builder.workloads)
        for note in (*unread, *hints(builder.workloads, request.job_label)):
            builder.note(note)

        def cluster(
            source: Literal["prometheus", "recording", "operator"], metrics: object = None
        ) -> Cluster:
            return Cluster(
                source=source,
                name=client.access.context,
                uid=snapshot.uid,
                server=client.access.server,
                metrics=None if metrics is None else str(metrics),
                kubeconfig=str(given.kubeconfig.absolute()) if given.kubeconfig else None,
                kubernetes=kubernetes,
            )

        async def from_recording(why: str) -> Report | None:
            path = recording_path(recordings, snapshot.uid, client.access.server)
            if await add_recorded(builder, path, window, request.job_label, progress, why):
                return builder.report(cluster("recording", path), request.described)
            return None

        unrecorded = (
            f"{recordings} has no recording of this cluster in this window; "
            "run `trimtab record` for a day or more to gather history without Prometheus"
        )
        if not options:
            if report := await from_recording(""):
                return report
            raise SourceError(unrecorded)
        pods = LivePods.of(client, snapshot.namespaces)
        verifier.set_result(Verifier(pods, window, now(), options.label_names, options.schemes))
        try:
            connection = await connecting
        except NoBackendError as error:
            if options.where.is_explicit:
                raise
            why = "No Prometheus was found or reached; `trimtab doctor` says why. "
            if report := await from_recording(why):
                return report
            origin = cluster("operator")
            if report := await published_report(client, snapshot, origin, given, request, now()):
                return report
            raise SourceError(f"{error}.\n{_NO_OPERATOR}\n{unrecorded}") from None
        if builder.planners:
            scan = _Scan(builder, connection, options, window, progress)
            await scan.run(client, snapshot, pods, request.job_label)
        return builder.report(cluster("prometheus", connection), request.described)


async def _connect(
    stack: AsyncExitStack,
    client: Client,
    options: BackendSettings | None,
    request: ScanRequest,
    verifier: Awaitable[Verifier],
) -> Connection:
    """Reaches the metrics backend while the Snapshot is read. Only a search waits for its pods."""
    if not options:
        raise NoBackendError("a recording was asked for", [])
    end = request.window(now()).end
    return await connect(stack, client, options.where, options.settings, end, verifier=verifier)


async def _version(client: Client) -> str | None:
    with suppress(SourceError):  # Only Helm charts read the version, and they can do without.
        return await server_version(client)
    return None


async def _read_cluster(
    client: Client, request: ScanRequest, *, everywhere: bool
) -> tuple[Snapshot, ListedPolicies]:
    """Reads the Snapshot and the Policies side by side, so that the Policies add no time."""
    namespaces = request.selection.namespaces
    inherited = InheritedMetadata(request.group_annotation)
    snapshot = read_snapshot(
        client, namespaces, request.job_label, inherited, everywhere=everywhere
    )
    if not request.follows_policies:
        return await snapshot, ListedPolicies(None, {})
    both: list[Any] = await together(snapshot, read_policies(client, namespaces))
    names = (each.name for each in both[0].namespaces if each.workloads)
    return both[0], await with_published_settings(client, both[1], names)


def describe_source_error(error: SourceError) -> str:
    """Returns the message for a failed metrics query, with advice for HTTP 401, 403 and 404."""
    if isinstance(error, HttpError) and error.status in (401, 403):
        return (
            f"access to the metrics store was denied ({error.status}: {error.detail}); check the "
            "credentials and --tenant, or run `trimtab doctor`"
        )
    if isinstance(error, HttpError) and error.status == 404:
        return f"{error}; check the address and its path prefix"
    return str(error)


class _Scan:
    """Reads namespaces concurrently from the metrics backend, and adds them to a ReportBuilder."""

    def __init__(
        self,
        builder: ReportBuilder,
        connection: Connection,
        options: BackendSettings,
        window: Span,
        progress: Callable[[float], None],
    ) -> None:
        self._builder = builder
        self._connection = connection
        self._options = options
        self._window = window
        self._progress = progress
        # The largest goes first, so that the scan does not end waiting on it alone.
        self._planners = sorted(builder.planners, key=lambda p: -running_containers(p.namespace))
        self._containers = sum(running_containers(each.namespace) for each in self._planners)
        self._done = 0.0
        self._gaps = UsageGaps()

    async def run(
        self, client: Client, snapshot: Snapshot, pods: LivePods, job_label: str | None
    ) -> None:
        options, window = self._options, self._window
        cluster = client.access.server, snapshot.uid
        namespaces = [planner.namespace for planner in self._planners]
        try:
            metrics, note = await open_prometheus(
                self._connection, options, cluster, namespaces, pods, window, job_label
            )
        except SourceError as error:
            for planner in self._planners:
                self._builder.add_unread(planner, describe_source_error(error))
            return
        if note:
            self._builder.note(note)
        cache = Cache(options.cache_dir, metrics.identity) if options.cache_dir else None
        reader = HistoryReader(metrics, cache, window, now(), self._advance)
        waiting = iter(self._planners)

        async def work() -> None:
            for planner in waiting:
                await self._read(reader, planner)

        await together(*(work() for _ in range(options.settings.concurrency)))
        self._note_missing_metrics(metrics.naming)
        if cache:
            cache.tidy()
            if cache.problem:
                self._builder.note(
                    Note("cache", f"The cache was not used in full: {cache.problem}.")
                )

    async def _read(self, reader: HistoryReader, planner: NamespacePlanner) -> None:
        try:
            history = await reader.read_for(planner)
        except SourceError as error:
            self._builder.add_unread(planner, describe_source_error(error))
        else:
            self._gaps.add(planner.workloads, history, self._window)
            self._builder.add(planner, history)

    def _advance(self, work: float) -> None:
        self._done += work
        self._progress(min(1.0, self._done / self._containers / self._window.length))

    def _note_missing_metrics(self, naming: Naming) -> None:
        workloads = (workload for planner in self._planners for workload in planner.workloads)
        if note := self._gaps.note(naming.problems):
            self._builder.note(note, incomplete=True)
        if not naming.usage.found:
            message = (
                f"{NO_USAGE}. Check --prometheus, --at and --cluster-label, and that it scrapes "
                "the kubelets."
            )
            if not note:
                message = " ".join([*naming.problems, message])
            running = any(pod.active for workload in workloads for pod in workload.pods)
            self._builder.note(Note("no-usage-metrics", message), incomplete=running)
        elif naming.receiver:
            message = (
                "The store has no kube-state-metrics, so restarts are from OpenTelemetry's "
                "k8s_cluster receiver. Past OOM kills and the owners of pods that are gone are "
                "known only where its series have those attributes."
            )
            self._builder.note(Note("no-owner-metrics", message))
        elif not naming.state.found:
            message = (
                "The store has no kube-state-metrics, so pods that are gone are matched by name, "
                "and only OOM kills still in a pod's status are known."
            )
            self._builder.note(Note("no-owner-metrics", message))
