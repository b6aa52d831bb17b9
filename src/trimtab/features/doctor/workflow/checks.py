"""`doctor`: whether `recommend` can work with these options, and the fix for each problem."""

import re
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

from trimtab.base.errors import SourceError, TrimtabError
from trimtab.base.option_table import Options
from trimtab.base.tasks import run
from trimtab.base.values import Values
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.permissions import Reviewer, server_version, user_name
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.doctor.logic import checks as checkup
from trimtab.features.doctor.logic.rbac import rights_check
from trimtab.features.doctor.model import Check, Diagnosis
from trimtab.features.doctor.readers import Surveyor, try_url
from trimtab.features.doctor.workflow.permissions import cluster_needs, store_needs
from trimtab.features.recommend.workflow.request import read_request
from trimtab.features.recommend.workflow.scan import explain, now
from trimtab.k8s.snapshot import Snapshot
from trimtab.k8s.workloads import Workload
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.clusters import Clusters
from trimtab.usage.sources.prometheus.connection import (
    Connection,
    DoubtedStoreError,
    NoStoreError,
    connect,
)
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.options import read_store_options
from trimtab.usage.sources.prometheus.origins import CLUSTER_LABELS
from trimtab.usage.sources.prometheus.source import find_series
from trimtab.usage.sources.prometheus.vetting import Vetting

CHECKS = (
    *("kubeconfig", "connection", "version", "required-rights", "optional-rights", "workloads"),
    *("store", "read-method", "clusters", "labels", "usage-metrics", "other-metrics"),
    *("duplicates", "scrape-interval", "retention", "coverage"),
)
_RETRY = "check that server and its log, and try again"


def doctor(options: Options) -> Diagnosis:
    """Raises InputError for a wrong option. Every other problem is a check that failed."""
    return run(_Doctor(Values(options)).examine())


class _Doctor:
    def __init__(self, values: Values) -> None:
        values.namespaces()  # refuses a wrong one
        self._request = read_request(values)
        self._options = read_store_options(values)
        self._kubeconfig, self._context = values.path("kubeconfig"), values.text("context")
        self._window = self._request.window(now())
        self._checks: dict[str, Check] = {}
        self._user: str | None = None
        self._snapshot: Snapshot | None = None
        self._pods = LivePods(None, {})
        self._workloads: list[Workload] = []
        self._store: Connection | NoStoreError | None = None

    async def examine(self) -> Diagnosis:
        async with AsyncExitStack() as stack:
            client = await self._connect(stack)
            if client:
                await self._read_cluster(client)
            await self._reach_store(stack, client)
            if client:
                await self._review_rights(client)
            if isinstance(self._store, Connection):
                await self._survey(self._store)
        checks = tuple(self._checks.get(name, Check(name, "skipped", "")) for name in CHECKS)
        return Diagnosis(ok=all(each.status != "failed" for each in checks), checks=checks)

    def _add(self, check: Check) -> None:
        self._checks[check.name] = check

    @contextmanager
    def _trying(self, name: str, *, at_store: bool = False) -> Iterator[None]:
        """An error's message has its cause, and in its last clause the next step."""
        try:
            yield
        except TrimtabError as error:
            text = explain(error) if at_store and isinstance(error, SourceError) else str(error)
            parts = re.fullmatch(r"(.*)[;.] (.*)", text, re.DOTALL)
            cause, advice = parts.groups() if parts else (text, _RETRY)
            if name == "labels" and "--cluster-label" in text:
                name = "clusters"
            advice = advice.partition(", or run `trimtab doctor`")[0]
            self._add(Check(name, "failed", _sentence(cause), fix=_sentence(advice)))

    async def _connect(self, stack: AsyncExitStack) -> Client | None:
        client = None
        with self._trying("kubeconfig"):
            client = Client(load_access(self._kubeconfig, self._context))
            self._add(Check("kubeconfig", "ok", f"Context {client.access.context}."))
        if client:
            with self._trying("connection"):
                await stack.enter_async_context(client)
                self._add(checkup.version_check(await server_version(client)))
                self._user = await user_name(client)
                who = f" as {self._user}" if self._user else ""
                self._add(Check("connection", "ok", f"Reached {client.url}{who}."))
                return client
        return None

    async def _read_cluster(self, client: Client) -> None:
        selection = self._request.selection
        with self._trying("workloads"):
            snapshot = await read_snapshot(client, selection.namespaces, self._request.job_label)
            self._snapshot, self._pods = snapshot, LivePods.of(client, snapshot.namespaces)
            self._workloads = [w for each in snapshot.namespaces for w in selection.of(each)]
            self._add(checkup.workloads_check(self._workloads, snapshot))

    async def _reach_store(self, stack: AsyncExitStack, client: Client | None) -> None:
        where, manners = self._options.where, self._options.manners
        with self._trying("store", at_store=True):
            try:
                if isinstance(where.store, str):
                    self._store = await try_url(stack, where.store, where.login, manners)
                elif client:
                    window, names = self._window, self._options.label_names
                    vetting = Vetting(self._pods, window, now(), names) if self._snapshot else None
                    self._store = await connect(
                        stack, client, where, manners, window.end, vetting=vetting
                    )
            except NoStoreError as error:
                self._store = error
                if "\n" not in str(error):
                    raise
                attempts = tuple(line.strip() for line in str(error).splitlines()[1:-1])
                fix = "Grant any required right that is missing, or give --prometheus URL."
                what = "It cannot be reached:"
                if isinstance(error, DoubtedStoreError):
                    what, fix = "None can be taken for this cluster's:", "Give --prometheus."
                self._add(Check("store", "failed", what, attempts, fix))
        if isinstance(self._store, Connection):
            how = "Named by --prometheus" if where.store else "Found among the Services"
            self._add(Check("store", "ok", f"{how}: {self._store}."))

    async def _review_rights(self, client: Client) -> None:
        reviewer, asked = Reviewer(client), self._request.selection.namespaces
        try:
            cluster = await cluster_needs(reviewer, asked, self._snapshot, client.access.namespace)
            store = store_needs(self._options, self._store)
            required = await reviewer.missing(cluster.required + store.required)
            optional = await reviewer.missing(cluster.optional + store.optional)
        except SourceError as error:
            for name in ("required-rights", "optional-rights"):
                self._add(Check(name, "skipped", f"They cannot be reviewed: {error}."))
        else:
            self._add(rights_check(required, self._user, required=True))
            self._add(rights_check(optional, self._user, required=False))

    async def _survey(self, connection: Connection) -> None:
        store = connection.store
        clusters, sample = await self._find_series(connection), None
        if not clusters or not self._workloads:
            return
        surveyor = Surveyor(store, clusters.naming, self._workloads, self._window)
        with self._trying("read-method", at_store=True):
            sample = await surveyor.sample()
            self._add(self._read_method(store))
        if not sample:
            return
        with self._trying("clusters", at_store=True):
            await clusters.ensure_ours(surveyor.label_sets)
        for name, usage in (("usage-metrics", True), ("other-metrics", False)):
            with self._trying(name, at_store=True):
                metrics = await surveyor.metrics(sample, usage=usage)
                self._add(checkup.metrics_check(metrics, required=usage))
        self._add(checkup.coverage_check(self._workloads, sample, self._window.end))
        if sample.last_seen:
            self._add(checkup.duplicates_check(sample))
            self._add(checkup.interval_check(sample.interval))
            with self._trying("retention", at_store=True):
                self._add(checkup.retention_check(await surveyor.oldest(sample), self._window))

    async def _find_series(self, connection: Connection) -> Clusters | None:
        running = (w.namespace for w in self._workloads if any(pod.running for pod in w.pods))
        namespaces = list(dict.fromkeys((*running, *self._request.selection.namespaces)))
        with self._trying("labels", at_store=True):
            clusters = await find_series(
                connection, self._options, namespaces or ["kube-system"], self._pods, self._window
            )
            if (names := clusters.naming.usage).found:
                message = f"Series have {names.namespace}, {names.pod} and {names.container}."
                self._add(Check("labels", "ok", message))
                self._add(Check("clusters", "ok", _which_cluster(clusters)))
            return clusters
        return None

    def _read_method(self, store: Prometheus) -> Check:
        if store.streams:
            return Check("read-method", "ok", "Remote read.")
        if not store.fallback_reason:
            return Check("read-method", "ok", "Range queries, as asked.")
        message = f"Range queries, since {store.fallback_reason}. The answers are the same."
        return Check("read-method", "ok", message)


def _which_cluster(clusters: Clusters) -> str:
    if note := clusters.note():
        return note.message
    labels = clusters.naming.sample[0]
    which = ", ".join(f"{key}={labels[key]}" for key in CLUSTER_LABELS if key in labels)
    return f"Only one: {which}." if which else "Only one is in the store."


def _sentence(text: str) -> str:
    """Leaves the case of a URL or a flag alone."""
    word = text.partition(" ")[0]
    return (text[0].upper() + text[1:] if word.isalpha() else text).rstrip(".") + "."
