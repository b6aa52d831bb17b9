"""Finds the Services that look like a metrics backend, and checks that one is this cluster's.

Anyone who may create a Service can call it "prometheus", and knows the pods of their own namespace.
So a backend must show what only the cluster's monitoring knows: the UIDs, container ids or random
names of pods in other namespaces. It is never told a pod's name before it has.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import field

from trimtab.base.errors import InputError
from trimtab.k8s.wire import schema as api

# A cluster's administrators own these, so a Service there is more likely to be what it seems.
MONITORING_NAMESPACES = (
    *("monitoring", "prometheus", "observability", "kube-prometheus-stack", "kube-system"),
    *("openshift-monitoring", "cattle-monitoring-system", "thanos", "mimir", "victoria-metrics"),
)
# Tried one by one when Services cannot be listed across the cluster.
USUAL_NAMESPACES = (*MONITORING_NAMESPACES, "default")


class ServicePort(api.Fields):
    port: int
    name: str = ""
    target_port: int | str = 0


class _ServiceSpec(api.Fields):
    ports: list[ServicePort] | None = None
    selector: dict[str, str] | None = None
    cluster_ip: str = field(default="", name="clusterIP")  # "None" if headless


class BackendService(api.Object):
    """The fields of a Service that are needed to recognise a backend and to reach it."""

    spec: _ServiceSpec = field(default_factory=_ServiceSpec)


class Address(NamedTuple):
    """The Service, port and path prefix at which a backend answers."""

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


class _Product(NamedTuple):
    """How the usual charts and operators name the Service of one product."""

    names: str  # matched against the Service's name, and against its app and component labels
    ports: tuple[int, ...]
    prefix: str = ""


# Best first. A cluster's own Prometheus streams its chunks and holds no other cluster's.
_PRODUCTS = (
    _Product(r"prometheus-operated|(.*-)?prometheus(-server|-k8s)?", (9090, 80, 9091)),
    _Product(r"(.*-)?vmsingle(-.*)?|.*victoria-metrics-single(-server)?", (8428, 8429)),
    _Product(
        r"(.*-)?vmselect(-.*)?|victoria-metrics-cluster-select",
        (8481,),
        "/select/{account}/prometheus",
    ),
    _Product(r"(.*-)?thanos-quer(y|ier)", (9090, 10902, 9091)),
    _Product(r"(.*-)?thanos-query-frontend", (9090, 10902)),
    _Product(r"(.*-)?mimir(-distributed)?-(gateway|nginx)", (80,), "/prometheus"),
    _Product(r"(.*-)?mimir(-distributed)?(-query-frontend)?", (8080, 9009), "/prometheus"),
)
# These may carry a backend's labels, but answer no queries. A release's name, which comes first,
# may hold any word.
_NOT_A_BACKEND = re.compile(
    r"(^|-)(exporter|alertmanager|operator|pushgateway|adapter|state-metrics|grafana|agent|grpc"
    r"|discovery|sidecar|gossip-ring|ingester|distributor|compactor|store-gateway|ruler|scheduler"
    r"|thanos)(-headless)?$"
)
_OPENSHIFT_USER_METRICS = "openshift-user-workload-monitoring"  # it scrapes no kubelet
_WEB_PORT_NAMES = ("web", "http-web", "http", "http-metrics", "https")
_VICTORIA_ACCOUNT = re.compile("[0-9]+(:[0-9]+)?|multitenant")


def candidates(services: Iterable[BackendService], tenant: str = "") -> list[Address]:
    """Returns the addresses of the Services that look like a backend, most likely first."""
    ranked = []
    for service in services:
        meta, ports = service.metadata, service.spec.ports
        if (
            _NOT_A_BACKEND.search(meta.name)
            or meta.namespace == _OPENSHIFT_USER_METRICS
            or not ports
        ):
            continue
        names = [meta.name, _app_name(meta.labels or {})]
        for rank, product in enumerate(_PRODUCTS):
            if not any(re.fullmatch(product.names, each) for each in names):
                continue
            if tenant and "{account}" in product.prefix and not _VICTORIA_ACCOUNT.fullmatch(tenant):
                break  # its tenants are numbers, and the default one would be somebody else
            port = min(ports, key=lambda port: _port_rank(port, product))
            prefix = product.prefix.format(account=tenant or "0")
            scheme = "https" if _is_secure(meta.namespace, port) else "http"
            address = Address(meta.namespace, meta.name, str(port.port), prefix, scheme)
            unusual = meta.namespace not in MONITORING_NAMESPACES
            ranked.append((unusual, rank, not service.spec.selector, address))
            break
    return [address for *_, address in sorted(ranked)]


def _is_secure(namespace: str, port: ServicePort) -> bool:
    on_openshift = namespace == "openshift-monitoring" and port.port == 9091
    return on_openshift or port.port in (443, 8443) or port.name == "https"


def _app_name(labels: Mapping[str, str]) -> str:
    """Returns the name that a Service's app and component labels give, such as `thanos-query`."""
    app = labels.get("app.kubernetes.io/name") or labels.get("app", "")
    component = labels.get("app.kubernetes.io/component") or labels.get("component", "")
    return app if app.endswith(component) else f"{app}-{component}"


def _port_rank(port: ServicePort, product: _Product) -> tuple[int, bool]:
    usual = product.ports.index(port.port) if port.port in product.ports else len(product.ports)
    return usual, port.name not in _WEB_PORT_NAMES
