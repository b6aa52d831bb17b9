"""Lists the RBAC permissions that `recommend` would use with the given options."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trimtab.cluster.permissions import Reviewer
from trimtab.cluster.snapshot.kinds import KINDS, NAMESPACE_ANNOTATIONS, NODE_SIZES, PODS, Kind
from trimtab.k8s.rbac import Permission
from trimtab.k8s.snapshot import Snapshot
from trimtab.k8s.wire.autoscalers import KEDA
from trimtab.k8s.workloads import Workload
from trimtab.usage.sources.prometheus.connection import Connection, NoBackendError
from trimtab.usage.sources.prometheus.discovery import Address
from trimtab.usage.sources.prometheus.settings import BackendSettings


@dataclass
class NeededPermissions:
    required: list[Permission]
    optional: list[Permission]


async def cluster_permissions(
    reviewer: Reviewer, asked: Sequence[str], snapshot: Snapshot | None, own: str | None
) -> NeededPermissions:
    """Lists the permissions for reading the cluster. `own` is the context's namespace.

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
        if any(map(_converts_through_keda, workloads)):
            purpose = "changes to requests that KEDA scales on"
            group = KEDA.partition("/")[0]
            needs.optional.append(Permission("list", "scaledobjects", purpose, group, scope))
        if scope:
            needs.optional.append(Permission("get", "namespaces", NAMESPACE_ANNOTATIONS, "", scope))
    identity = "the cluster's identity, in reports and the cache"
    needs.optional.append(Permission("get", "namespaces", identity, name="kube-system"))
    return needs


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
