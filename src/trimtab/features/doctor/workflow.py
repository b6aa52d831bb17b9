"""Runs `doctor`'s checks in order, and skips those that an earlier failure makes impossible."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass

from msgspec import structs

from trimtab.base.errors import SourceError, TrimtabError
from trimtab.base.tasks import run
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import Discovery
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.permissions import Reviewer, server_version, user_name
from trimtab.cluster.scope import NARROWED
from trimtab.cluster.snapshot.config_maps import unread_config_maps
from trimtab.cluster.snapshot.kinds import (
    KINDS,
    NAMESPACE_ANNOTATIONS,
    NODE_SIZES,
    PODS,
    Kind,
)
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.doctor.logic import checks
from trimtab.features.doctor.logic.coverage import coverage_check
from trimtab.features.doctor.model import Check, Diagnosis
from trimtab.features.doctor.readers import BackendProbe, try_url
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.request import read_request
from trimtab.features.recommend.workflow.scan import describe_source_error, now
from trimtab.k8s.crds.policies import CLUSTER_POLICY, GROUP_VERSION
from trimtab.k8s.rbac import Permission
from trimtab.k8s.snapshot import Snapshot
from trimtab.k8s.wire.autoscalers import KEDA
from trimtab.k8s.workloads import Workload
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.cluster_filter import ClusterFilter
from trimtab.usage.sources.prometheus.connection import (
    Connection,
    NoBackendError,
    UnverifiedBackendError,
    connect,
)
from trimtab.usage.sources.prometheus.discovery import Address, Verifier
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.naming import CLUSTER_LABELS, START_TIME, THROTTLED, Naming
from trimtab.usage.sources.prometheus.settings import BackendSettings, read_backend_settings
from trimtab.usage.sources.prometheus.source import find_series

CHECKS = (
    *("kubeconfig", "connection", "version", "required-rights", "optional-rights", "workloads"),
    *("store", "read-method", "clusters", "schemes", "labels", "usage-metrics", "other-metrics"),
    *("duplicates", "scrape-interval", "retention", "coverage"),
)
_RETRY = "check that server and its log, and try again"


def doctor(options: RecommendOptions) -> Diagnosis:
    """Runs every check. A wrong option raises InputError; any other problem fails a check."""
    return run(_Doctor(options).run_checks())


class _Doctor:
    def __init__(self, options: RecommendOptions) -> None:
        options.namespaces()  # raises InputError for an invalid name
        self._request = read_request(options)
        self._options = read_backend_settings(options)
        self._kubeconfig, self._context = options.kubeconfig, options.context
        self._everywhere = options.all_namespaces
        self._window = self._request.window(now())
        self._checks: dict[str, Check] = {}
        self._user: str | None = None
        self._snapshot: Snapshot | None = None
        self._pods = LivePods(None, {})
        self._workloads: list[Workload] = []
        self._backend: Connection | NoBackendError | None = None

    async def run_checks(self) -> Diagnosis:
        async with AsyncExitStack() as stack:
            client = await self._connect(stack)
            if client:
                await self._read_cluster(client)
            await self._reach_backend(stack, client)
            if client:
                await self._review_permissions(client)
            if isinstance(self._backend, Connection):
                await self._check_metrics(self._backend)
        results = tuple(self._checks.get(name, Check(name, "skipped", "")) for name in CHECKS)
        ok = all(each.status != "failed" for each in results)
        return Diagnosis(ok=ok, checks=results, context=client.access.context if client else None)

    def _add(self, check: Check) -> None:
        self._checks[check.name] = check

    @contextmanager
    def _checking(self, name: str, *, at_backend: bool = False) -> Iterator[None]:
        """Turns an error into a failed check. The last clause of its message becomes the fix."""
        try:
            yield
        except TrimtabError as error:
            text = (
                describe_source_error(error)
                if at_backend and isinstance(error, SourceError)
                else str(error)
            )
            parts = re.fullmatch(r"(.*)[;.] (.*)", text, re.DOTALL)
            cause, advice = parts.groups() if parts else (text, _RETRY)
            if name == "labels" and "--cluster-label" in text:
                name = "clusters"
            advice = advice.partition(", or run `trimtab doctor`")[0]
            self._add(Check(name, "failed", _sentence(cause), fix=_sentence(advice)))

    async def _connect(self, stack: AsyncExitStack) -> Client | None:
        client = None
        with self._checking("kubeconfig"):
            client = Client(load_access(self._kubeconfig, self._context))
            self._add(Check("kubeconfig", "ok", f"Context {client.access.context}."))
        if client:
            with self._checking("connection"):
                await stack.enter_async_context(client)
                self._add(checks.version_check(await server_version(client)))
                self._user = await user_name(client)
                who = f" as {self._user}" if self._user else ""
                self._add(Check("connection", "ok", f"Reached {client.url}{who}."))
                return client
        return None

    async def _read_cluster(self, client: Client) -> None:
        selection = self._request.selection
        with self._checking("workloads"):
            snapshot = await read_snapshot(
                client, selection.namespaces, self._request.job_label, everywhere=self._everywhere
            )
            self._snapshot, self._pods = snapshot, LivePods.of(client, snapshot.namespaces)
            self._workloads = [w for each in snapshot.namespaces for w in selection.of(each)]
            check = checks.workloads_check(self._workloads, snapshot)
            narrowed = (n.message for n in snapshot.notes if n.message.startswith(NARROWED))
            self._add(structs.replace(check, message=" ".join([check.message, *narrowed])))

    async def _reach_backend(self, stack: AsyncExitStack, client: Client | None) -> None:
        where, settings = self._options.where, self._options.settings
        with self._checking("store", at_backend=True):
            try:
                if isinstance(where.address, str):
                    self._backend = await try_url(stack, where.address, where.login, settings)
                elif client:
                    window, names = self._window, self._options.label_names
                    verifier = (
                        Verifier(self._pods, window, now(), names, self._options.schemes)
                        if self._snapshot
                        else None
                    )
                    self._backend = await connect(
                        stack, client, where, settings, window.end, verifier=verifier
                    )
            except NoBackendError as error:
                self._backend = error
                if "\n" not in str(error):
                    raise
                attempts = tuple(line.strip() for line in str(error).splitlines()[1:-1])
                fix = "Grant any required permission that is missing, or give --prometheus URL."
                what = "It cannot be reached:"
                if isinstance(error, UnverifiedBackendError):
                    what, fix = "None can be taken for this cluster's:", "Give --prometheus."
                self._add(Check("store", "failed", what, attempts, fix))
        if isinstance(self._backend, Connection):
            how = "Named by --prometheus" if where.address else "Found among the Services"
            self._add(Check("store", "ok", f"{how}: {self._backend}."))

    async def _review_permissions(self, client: Client) -> None:
        reviewer, asked = Reviewer(client), self._request.selection.namespaces
        try:
            discovery = Discovery(client)
            cluster = await cluster_permissions(
                reviewer,
                asked,
                self._snapshot,
                None if self._everywhere else client.access.namespace,
                has_keda=bool(await discovery.find(KEDA, "ScaledObject")),
                has_policies=bool(await discovery.find(GROUP_VERSION, "Policy")),
            )
            backend = backend_permissions(self._options, self._backend)
            required = await reviewer.missing(cluster.required + backend.required)
            optional = await reviewer.missing(cluster.optional + backend.optional)
        except SourceError as error:
            for name in ("required-rights", "optional-rights"):
                self._add(Check(name, "skipped", f"They cannot be reviewed: {error}."))
        else:
            self._add(checks.permissions_check(required, self._user, required=True))
            self._add(checks.permissions_check(optional, self._user, required=False))

    async def _check_metrics(self, connection: Connection) -> None:
        backend = connection.backend
        clusters, sample = await self._find_series(connection), None
        if not clusters or not self._workloads:
            return
        probe = BackendProbe(backend, clusters.naming, self._workloads, self._window)
        with self._checking("read-method", at_backend=True):
            sample = await probe.sample()
            self._add(self._read_method(backend))
        if not sample:
            return
        with self._checking("clusters", at_backend=True):
            await clusters.ensure_ours(probe.label_sets)
        for name, usage in (("usage-metrics", True), ("other-metrics", False)):
            with self._checking(name, at_backend=True):
                metrics = await probe.metrics(sample, usage=usage)
                self._add(checks.metrics_check(metrics, required=usage))
        nodes = self._snapshot.nodes if self._snapshot else ()
        self._add(coverage_check(self._workloads, nodes, sample, self._window.end))
        if sample.last_seen:
            self._add(checks.duplicates_check(sample))
            self._add(checks.interval_check(sample.interval))
            with self._checking("retention", at_backend=True):
                self._add(checks.retention_check(await probe.oldest(sample), self._window))

    async def _find_series(self, connection: Connection) -> ClusterFilter | None:
        running = (w.namespace for w in self._workloads if any(pod.running for pod in w.pods))
        namespaces = list(dict.fromkeys((*running, *self._request.selection.namespaces)))
        with self._checking("labels", at_backend=True):
            clusters = await find_series(
                connection, self._options, namespaces or ["kube-system"], self._pods, self._window
            )
            naming = clusters.naming
            self._add(checks.schemes_check(naming.schemes, naming.problems, _limits_of(naming)))
            if (names := naming.usage).found:
                message = f"Series have {names.namespace}, {names.pod} and {names.container}."
                self._add(Check("labels", "ok", message))
                self._add(Check("clusters", "ok", _which_cluster(clusters)))
            return clusters
        return None

    def _read_method(self, backend: Backend) -> Check:
        if backend.streams:
            return Check("read-method", "ok", "Remote read.")
        if not backend.fallback_reason:
            return Check("read-method", "ok", "Range queries, as asked.")
        message = f"Range queries, since {backend.fallback_reason}. The answers are the same."
        return Check("read-method", "ok", message)


def _limits_of(naming: Naming) -> list[str]:
    """Says what a report will lack because the exporters in use have no metric for it."""
    purposes = {THROTTLED: "CPU throttling", START_TIME: "containers' start times"}
    limits = [
        f"They do not show {what}." for name, what in purposes.items() if not naming.has(name)
    ]
    if naming.receiver:
        limits.append(
            "Past OOM kills are known only if the k8s_cluster receiver sends the attribute "
            "k8s.container.status.last_terminated_reason, which is off by default."
        )
    return limits


def _which_cluster(clusters: ClusterFilter) -> str:
    if note := clusters.note():
        return note.message
    labels = clusters.naming.sample[0]
    which = ", ".join(f"{key}={labels[key]}" for key in CLUSTER_LABELS if key in labels)
    return f"Only one: {which}." if which else "Only one is in the store."


def _sentence(text: str) -> str:
    """Makes a sentence of a clause, without capitalising a URL or a flag at its start."""
    word = text.partition(" ")[0]
    return (text[0].upper() + text[1:] if word.isalpha() else text).rstrip(".") + "."


@dataclass
class NeededPermissions:
    required: list[Permission]
    optional: list[Permission]


async def cluster_permissions(
    reviewer: Reviewer,
    asked: Sequence[str],
    snapshot: Snapshot | None,
    own: str | None,
    *,
    has_keda: bool,
    has_policies: bool,
) -> NeededPermissions:
    """Lists the RBAC permissions for reading the cluster. `own` is the kubeconfig's namespace.

    A user who can list pods in only some namespaces is not told to ask for the others.
    """
    scopes = list(asked) or [""]
    needs = NeededPermissions([], [Permission("list", "nodes", NODE_SIZES)])
    if not asked and not await reviewer.allows(_listing(PODS, "")):
        scopes = [each.name for each in snapshot.namespaces] if snapshot else [own or ""]
    if not asked:
        needs.optional.append(Permission("list", "namespaces", "finding every namespace"))
    read = {each.name: each for each in snapshot.namespaces} if snapshot else {}
    for scope in scopes:
        needs.required.append(_listing(PODS, scope))
        kills = "OOM kills and evictions between two samples of `trimtab gate`"
        needs.optional.append(Permission("watch", "pods", kills, "", scope))
        # Until its pods can be listed, a namespace may hold any kind.
        unknown = not snapshot or (scope and scope not in read)
        workloads = [
            w for each in read.values() if scope in ("", each.name) for w in each.workloads
        ]
        kinds = {workload.kind for workload in workloads}
        needs.optional += (
            _listing(kind, scope)
            for kind in KINDS
            if kind is not PODS and (unknown or not kind.rare or kind.name in kinds)
        )
        if has_keda or any(map(_converts_through_keda, workloads)):
            purpose = "changes to requests that KEDA may scale on"
            group = KEDA.partition("/")[0]
            needs.optional.append(Permission("list", "scaledobjects", purpose, group, scope))
        if scope:
            needs.optional.append(Permission("get", "namespaces", NAMESPACE_ANNOTATIONS, "", scope))
    needs.optional += (
        Permission("get", "configmaps", "heap settings", "", each.name, name)
        for each in read.values()
        for name in unread_config_maps(each)
    )
    if has_policies:
        needs.optional += _policy_permissions(scopes)
    identity = "the cluster's identity, in reports and the cache"
    needs.optional.append(Permission("get", "namespaces", identity, name="kube-system"))
    return needs


def _policy_permissions(scopes: Sequence[str]) -> Iterator[Permission]:
    group = GROUP_VERSION.partition("/")[0]
    for scope in scopes:
        yield Permission("list", "policies", "sizing as the Policies say", group, scope)
        purpose = "the settings of policies that you may not read"
        yield Permission("list", "recommendations", purpose, group, scope)
    purpose = "the ClusterPolicy's defaults, where no Recommendation shows them"
    yield Permission("get", "clusterpolicies", purpose, group, name=CLUSTER_POLICY)


def _converts_through_keda(workload: Workload) -> bool:
    scaled = (each for each in workload.autoscalers if each.scaled_object)
    return any(metric.goal == "Utilization" for each in scaled for metric in each.metrics)


def _listing(kind: Kind, namespace: str) -> Permission:
    return Permission("list", kind.plural, kind.purpose, kind.group, namespace)


def backend_permissions(
    options: BackendSettings, outcome: Connection | NoBackendError | None
) -> NeededPermissions:
    """Lists the permissions for finding the metrics backend and reaching it in the cluster."""
    where = options.where
    by_proxy = "proxy" in where.routes and where.login.survives_proxy
    if isinstance(outcome, NoBackendError):
        route = "proxy" if by_proxy else "port-forward"
        address = next((each for each, way in outcome.refused if way == route), None)
        if not address:
            search = Permission(
                "list", "services", "finding the store, unless --prometheus names it"
            )
            return NeededPermissions([] if where.address or outcome.refused else [search], [])
    elif outcome and outcome.route == "service proxy":
        address = Address.parse(outcome.address)
    else:
        return NeededPermissions([], [])
    if not by_proxy:
        return NeededPermissions(list(_port_forward(address)), [])
    name = f"{'https:' if address.scheme == 'https' else ''}{address.service}:{address.port}"
    get = Permission("get", "services/proxy", "reaching the store", "", address.namespace, name)
    post = get._replace(verb="create", purpose="remote read, which is several times faster")
    method = options.settings.method
    return NeededPermissions(
        [get, post] if method == "remote-read" else [get], [post] if method == "auto" else []
    )


def _port_forward(address: Address) -> Iterator[Permission]:
    purpose = "a port-forward to the store"
    yield Permission("get", "services", purpose, "", address.namespace, address.service)
    yield Permission("list", "pods", purpose, "", address.namespace)
    for verb in ("get", "create"):  # from Kubernetes 1.35 it takes both
        yield Permission(verb, "pods/portforward", purpose, "", address.namespace)
