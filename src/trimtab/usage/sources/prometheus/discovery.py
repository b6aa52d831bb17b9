"""Recognises the Services of metrics stores, as their usual charts and operators create them."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from trimtab.base.errors import InputError

# A cluster's administrators own these, so a Service there is more likely to be what it seems.
MONITORING_NAMESPACES = (
    *("monitoring", "prometheus", "observability", "kube-prometheus-stack", "kube-system"),
    *("openshift-monitoring", "cattle-monitoring-system", "thanos", "mimir", "victoria-metrics"),
)
# Tried one by one when Services cannot be listed across the cluster.
USUAL_NAMESPACES = (*MONITORING_NAMESPACES, "default")


class _Metadata(Struct):
    name: str
    namespace: str
    labels: dict[str, str] | None = None


class ServicePort(Struct, rename="camel"):
    port: int
    name: str = ""
    target_port: int | str = 0


class _Spec(Struct, rename={"cluster_ip": "clusterIP"}):
    ports: list[ServicePort] | None = None
    selector: dict[str, str] | None = None
    cluster_ip: str = ""  # "None" if headless


class Service(Struct):
    metadata: _Metadata
    spec: _Spec


class Address(NamedTuple):
    """A store behind a Service."""

    namespace: str
    service: str
    port: str  # a number or a name
    prefix: str = ""
    scheme: str = "http"

    def __str__(self) -> str:
        scheme = "https:" if self.scheme == "https" else ""
        return f"{self.namespace}/{scheme}{self.service}:{self.port}{self.prefix}"

    @classmethod
    def parse(cls, text: str) -> "Address":
        name = "[a-z0-9][-a-z0-9]*"
        match = re.fullmatch(
            rf"({name})/(?:(https?):)?({name}):({name})((?:/[\w:~-][\w.:~-]*)*)/?", text
        )
        if not match:
            raise InputError(
                "--prometheus is neither a URL nor a Service; write it like "
                "http://localhost:9090 or monitoring/prometheus:9090"
            )
        return cls(match[1], match[3], match[4], match[5], match[2] or "http")


class _Kind(NamedTuple):
    names: str  # matched against the Service's name, and against its app and component labels
    ports: tuple[int, ...]
    prefix: str = ""


# Best first. A cluster's own Prometheus streams its chunks and holds no other cluster's.
_KINDS = (
    _Kind(r"prometheus-operated|(.*-)?prometheus(-server|-k8s)?", (9090, 80, 9091)),
    _Kind(r"(.*-)?vmsingle(-.*)?|.*victoria-metrics-single(-server)?", (8428, 8429)),
    _Kind(
        r"(.*-)?vmselect(-.*)?|victoria-metrics-cluster-select",
        (8481,),
        "/select/{account}/prometheus",
    ),
    _Kind(r"(.*-)?thanos-quer(y|ier)", (9090, 10902, 9091)),
    _Kind(r"(.*-)?thanos-query-frontend", (9090, 10902)),
    _Kind(r"(.*-)?mimir(-distributed)?-(gateway|nginx)", (80,), "/prometheus"),
    _Kind(r"(.*-)?mimir(-distributed)?(-query-frontend)?", (8080, 9009), "/prometheus"),
)
# These may carry a store's labels, but answer no queries. A release's name, which comes first, may
# hold any word.
_NOT_A_STORE = re.compile(
    r"(^|-)(exporter|alertmanager|operator|pushgateway|adapter|state-metrics|grafana|agent|grpc"
    r"|discovery|sidecar|gossip-ring|ingester|distributor|compactor|store-gateway|ruler|scheduler"
    r"|thanos)(-headless)?$"
)
_OPENSHIFT_USER_METRICS = "openshift-user-workload-monitoring"  # it scrapes no kubelet
_WEB_PORT_NAMES = ("web", "http-web", "http", "http-metrics", "https")
_VICTORIA_ACCOUNT = re.compile("[0-9]+(:[0-9]+)?|multitenant")


def candidates(services: Iterable[Service], tenant: str = "") -> list[Address]:
    """The Services that look like a store, most likely first."""
    ranked = []
    for service in services:
        meta, ports = service.metadata, service.spec.ports
        if _NOT_A_STORE.search(meta.name) or meta.namespace == _OPENSHIFT_USER_METRICS or not ports:
            continue
        identities = [meta.name, _identity(meta.labels or {})]
        for rank, kind in enumerate(_KINDS):
            if not any(re.fullmatch(kind.names, each) for each in identities):
                continue
            if tenant and "{account}" in kind.prefix and not _VICTORIA_ACCOUNT.fullmatch(tenant):
                break  # its tenants are numbers, and the default one would be somebody else
            port = min(ports, key=lambda port: _port_rank(port, kind))
            prefix = kind.prefix.format(account=tenant or "0")
            scheme = "https" if _is_secure(meta.namespace, port) else "http"
            address = Address(meta.namespace, meta.name, str(port.port), prefix, scheme)
            unusual = meta.namespace not in MONITORING_NAMESPACES
            ranked.append((unusual, rank, not service.spec.selector, address))
            break
    return [address for *_, address in sorted(ranked)]


def _is_secure(namespace: str, port: ServicePort) -> bool:
    on_openshift = namespace == "openshift-monitoring" and port.port == 9091
    return on_openshift or port.port in (443, 8443) or port.name == "https"


def _identity(labels: Mapping[str, str]) -> str:
    app = labels.get("app.kubernetes.io/name") or labels.get("app", "")
    component = labels.get("app.kubernetes.io/component") or labels.get("component", "")
    return app if app.endswith(component) else f"{app}-{component}"


def _port_rank(port: ServicePort, kind: _Kind) -> tuple[int, bool]:
    usual = kind.ports.index(port.port) if port.port in kind.ports else len(kind.ports)
    return usual, port.name not in _WEB_PORT_NAMES
