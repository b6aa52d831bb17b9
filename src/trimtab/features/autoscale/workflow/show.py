"""Runs `autoscale`, which shows the utilisation of pods and what each HPA will do next."""

import functools
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.tasks import run, together
from trimtab.base.times import SECOND, Span, to_datetime
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.features.autoscale.logic.assessment import Assessor, UnscaledPods
from trimtab.features.autoscale.model import AutoscaleReport, Scaling
from trimtab.features.autoscale.options import AutoscaleOptions
from trimtab.features.autoscale.readers import usage
from trimtab.features.autoscale.readers.namespace import NamespaceReader
from trimtab.features.autoscale.readers.objects import NamedTarget, TargetFinder, is_named
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.wire.autoscalers import Hpa
from trimtab.k8s.workloads import Owner
from trimtab.sizing.hpa.metrics import HpaFlags, MetricError, PodState
from trimtab.usage.sources.prometheus.connection import connect
from trimtab.usage.sources.prometheus.discovery import Verifier
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.settings import read_backend_settings
from trimtab.usage.sources.prometheus.source import find_series

_LISTED_NAMESPACES = 8  # whose pods the metrics backend is checked against
_CONCURRENT_NAMESPACES = 4
_FAILURES = ("cannot-compute", "unknown")


def autoscale(options: AutoscaleOptions) -> AutoscaleReport:
    if offline := [name for name in ("demo", "from_file", "recorded") if options.given.get(name)]:
        raise InputError(f"autoscale reads a live cluster; remove {offline[0]}")
    return run(_ReportBuilder(options).report())


def hpa_controller(options: AutoscaleOptions) -> HpaFlags:
    return HpaFlags(options.hpa_tolerance, options.hpa_downscale_window, options.hpa_sync_period)


def _now() -> int:
    return int(time.time() * SECOND)


class _ReportBuilder:
    """Builds one report: finds what was asked about, then assesses a few namespaces at a time."""

    def __init__(self, options: AutoscaleOptions) -> None:
        options.namespaces()  # raises for an invalid namespace name
        request = read_request(options)
        self._selection, self._selector = request.selection, options.selector or ""
        if self._selection.names and self._selector:
            raise InputError("KIND/NAME and -l are two ways to choose pods; keep one")
        self._assessor = Assessor(_now(), request.settings.resources, hpa_controller(options))
        self._source = options.source
        self._heapster = options.heapster_namespace, options.heapster_service
        self._backend = read_backend_settings(options) if self._source == "prometheus" else None
        self._client = Client(load_access(options.kubeconfig, options.context))
        self._finder = TargetFinder(
            self._client, self._selection.namespaces, everywhere=options.all_namespaces
        )
        self._hpas: dict[str, list[Hpa]] = defaultdict(list)
        self._unscaled: dict[str, list[NamedTarget]] = defaultdict(list)
        self._entries: list[Scaling] = []
        self._failures: list[Note] = []
        self._backend_notes: list[Note] = []
        self._without_events: list[str] = []

    async def report(self) -> AutoscaleReport:
        async with self._client, AsyncExitStack() as stack:
            if namespaces := await self._find():
                source, waiting = await self._open(stack, namespaces), iter(namespaces)

                async def work() -> None:
                    for name in waiting:
                        await self._assess(name, source)

                await together(*(work() for _ in range(_CONCURRENT_NAMESPACES)))
        notes = [*dict.fromkeys(self._failures), *self._finder.notes, *self._backend_notes]
        if self._without_events:
            what = f"the check for flapping in {some_of(sorted(self._without_events))}"
            notes.append(Note("skipped-check", f"Skipped {what}: it needs `list` on events."))
        return AutoscaleReport(
            context=self._client.access.context,
            source=self._source,
            time=to_datetime(self._assessor.now // SECOND * SECOND),
            complete=not self._failures,
            notes=tuple(notes),
            selected=not self._lists_all,
            autoscalers=tuple(
                sorted(self._entries, key=lambda e: (e.namespace, _has_hpa(e), e.name))
            ),
        )

    @property
    def _lists_all(self) -> bool:
        return not (self._selection.names or self._selector)

    async def _find(self) -> list[str]:
        """Finds the HPAs and workloads that were asked about, and gives their namespaces."""
        hpas = await self._finder.autoscalers(needed=self._lists_all)
        for hpa in hpas:
            self._hpas[hpa.metadata.namespace].append(hpa)
        if self._lists_all:
            return sorted(self._hpas)
        if self._selector:
            return sorted(await self._finder.namespaces_with(self._selector))
        return sorted(
            {
                namespace
                for name in dict.fromkeys(self._selection.names)
                for namespace in await self._find_named(hpas, name)
            }
        )

    async def _find_named(self, hpas: Sequence[Hpa], name: Owner) -> set[str]:
        scaled = {hpa.metadata.namespace for hpa in hpas if is_named(hpa, name)}
        plain = [
            each for each in await self._finder.workloads(name) if each.namespace not in scaled
        ]
        if not (scaled or plain):
            raise InputError(f"found no {name}; check its kind, name and namespace, or use -l")
        for each in plain:
            self._unscaled[each.namespace].append(each)
        return scaled | {each.namespace for each in plain}

    async def _open(self, stack: AsyncExitStack, namespaces: Sequence[str]) -> usage.UsageSource:
        client, backend, now = self._client, self._backend, _now()
        if self._source == "heapster":
            return usage.Heapster(client, *self._heapster, now).read
        if not backend:
            return functools.partial(usage.from_metrics_api, client)
        window = Span(now - usage.FRESH, now + 1)
        pods = await LivePods.listed(client, namespaces[:_LISTED_NAMESPACES])
        verifier = Verifier(pods, window, now, backend.label_names, backend.schemes)
        connection = await connect(
            stack, client, backend.where, backend.settings, now, verifier=verifier
        )
        clusters = await find_series(connection, backend, namespaces, pods, window)
        self._backend_notes += filter(None, [clusters.note()])
        return functools.partial(usage.from_backend, connection.backend, clusters.naming, now)

    async def _assess(self, namespace: str, source: usage.UsageSource) -> None:
        reader = NamespaceReader(self._client, namespace, self._hpas[namespace])
        try:
            await reader.read()
            hpas, groups = self._chosen(namespace, reader)
            sets = [*map(reader.pods_of, hpas), *(group.pods for group in groups)]
            await reader.measure(source, list({p.name: p for pods in sets for p in pods}.values()))
        except SourceError as error:
            if not self._lists_all:
                raise
            self._failures.append(Note("not-read", f"{namespace} was not read: {error}."))
            return
        if isinstance(reader.samples, MetricError):
            self._failures.append(Note("no-metrics", f"No usage was read: {reader.samples}."))
        if reader.events is None:
            self._without_events.append(namespace)
        for group in groups:
            measured = group._replace(samples=reader.samples)
            self._add(self._assessor.unscaled(measured, hpas_known=self._finder.hpas_known))
        for hpa in hpas:
            observed = await reader.observe(hpa, _now, own_source=self._source == "metrics-api")
            self._add(self._assessor.scaled(observed))

    def _chosen(
        self, namespace: str, reader: NamespaceReader
    ) -> tuple[list[Hpa], list[UnscaledPods]]:
        hpas, names = self._hpas[namespace], self._selection.names
        if self._selector:
            pods = reader.matching(self._selection.labels)
            asked = _names(pods)
            hpas = [hpa for hpa in hpas if asked & _names(reader.pods_of(hpa))]
            if any(asked == _names(reader.pods_of(hpa)) for hpa in hpas):
                return hpas, []
            return hpas, [UnscaledPods(namespace, self._selector, None, pods, {})]
        groups = []
        for _, key, selector in self._unscaled[namespace]:
            pods = reader.matching(selector)
            pods = [pod for pod in pods if selector or Owner("Pod", pod.name) == key]
            groups.append(UnscaledPods(namespace, key.name, str(key), pods, {}))
        return [h for h in hpas if not names or any(is_named(h, n) for n in names)], groups

    def _add(self, entry: Scaling) -> None:
        """Adds a report entry, and records its failures if the user chose it by name or label."""
        self._entries.append(entry)
        self._failures += (
            Note(note.code, f"{entry.namespace}/{entry.name}: {note.message}")
            for note in entry.findings
            if not self._lists_all and (not _has_hpa(entry) or note.code in _FAILURES)
        )


def _has_hpa(entry: Scaling) -> bool:
    return entry.max_replicas is not None


def _names(pods: Sequence[PodState]) -> set[str]:
    return {pod.name for pod in pods}
