"""Finds the Services that look like a metrics backend, and checks that one is this cluster's.

Anyone who may create a Service can call it "prometheus", and knows the pods of their own namespace.
So a backend must show what only the cluster's monitoring knows: the UIDs, container ids or random
names of pods in other namespaces. It is never told a pod's name before it has.
"""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import HOUR, SECOND, Span
from trimtab.cluster.client.failures import Unreachable
from trimtab.cluster.client.http import HttpEndpoint, read_body
from trimtab.k8s.wire import schema as api
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.live_pods import LivePods, Match, cannot_be_guessed
from trimtab.usage.sources.prometheus.matching import disagree
from trimtab.usage.sources.prometheus.naming import (
    CADVISOR,
    CPU,
    MEMORY,
    POD_OWNER,
    ROLES,
    fitting_a_url,
    guess_subject,
    spellings,
)
from trimtab.usage.sources.prometheus.schemes import SCHEMES, NamingScheme
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, needs_quotes

# A cluster's administrators own these, so a Service there is more likely to be what it seems.
MONITORING_NAMESPACES = (
    *("monitoring", "prometheus", "observability", "kube-prometheus-stack", "kube-system"),
    *("openshift-monitoring", "cattle-monitoring-system", "thanos", "mimir", "victoria-metrics"),
)
# Tried one by one when Services cannot be listed across the cluster.
USUAL_NAMESPACES = (*MONITORING_NAMESPACES, "default")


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


def candidates(services: Iterable[api.Service], tenant: str = "") -> list[Address]:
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


def _is_secure(namespace: str, port: api.ServicePort) -> bool:
    on_openshift = namespace == "openshift-monitoring" and port.port == 9091
    return on_openshift or port.port in (443, 8443) or port.name == "https"


def _app_name(labels: Mapping[str, str]) -> str:
    """Returns the name that a Service's app and component labels give, such as `thanos-query`."""
    app = labels.get("app.kubernetes.io/name") or labels.get("app", "")
    component = labels.get("app.kubernetes.io/component") or labels.get("component", "")
    return app if app.endswith(component) else f"{app}-{component}"


def _port_rank(port: api.ServicePort, product: _Product) -> tuple[int, bool]:
    usual = product.ports.index(port.port) if port.port in product.ports else len(product.ports)
    return usual, port.name not in _WEB_PORT_NAMES


_PROBE_SECONDS = 10
_REPLY_BYTES = 32 * 2**20
_NAMESPACES_ASKED = 4
_SMALL_NAMESPACE = 30  # pods in a namespace


class _OtherUsage(NamedTuple):
    """The working set series of a backend that has none under cAdvisor's names."""

    scheme: NamingScheme
    selectors: list[Selector]
    series: list[Labels]


class KnownPods(NamedTuple):
    """The namespaces whose pods a backend has shown that it knows, and the time asked about."""

    has_usage: bool
    namespaces: Sequence[str]
    time: int
    other: _OtherUsage | None = None


@dataclass(frozen=True)
class Verifier:
    """Checks that a backend which the search found knows this cluster's pods."""

    pods: LivePods
    window: Span
    now: int
    label_names: Mapping[str, str]
    schemes: Sequence[NamingScheme] = SCHEMES
    names_suffice: bool = False  # accepts bare pod names from a monitoring namespace's backend

    async def verify(self, endpoint: HttpEndpoint, home: str) -> KnownPods | None:
        """Asks a backend about our pods, and returns None if it does not know enough of them.

        `home` is the namespace of its Service.
        """
        trusted = home in MONITORING_NAMESPACES
        only_home = self.pods.by_namespace.keys() == {home}
        others = self._namespaces_to_ask(home)
        if not (others or trusted or only_home):
            return None
        if not self.has_running_pods:
            return KnownPods(True, (), self.now)  # there is no pod to ask it about
        if not trusted:
            return await self._find_pods(
                endpoint, others[:_NAMESPACES_ASKED] or [home], trusted=False
            )
        others = others or [home]
        for some in (others[:_NAMESPACES_ASKED], fitting_a_url(others[_NAMESPACES_ASKED:])):
            if some and (found_pods := await self._find_pods(endpoint, some, trusted=True)):
                return found_pods
        return None

    async def _find_pods(
        self, endpoint: HttpEndpoint, namespaces: Sequence[str], *, trusted: bool
    ) -> KnownPods | None:
        """Looks for our pods' series at the window's end, then now, then over all that time."""
        end, latest = self.window.end, max(self.now, self.window.end)
        spans = (
            Span(end - HOUR, end),
            Span(latest - HOUR, latest),
            Span(self.window.start, latest),
        )
        found_pods = None
        for span in dict.fromkeys(spans):
            series, other = await self._series(endpoint, namespaces, span), None
            if all(labels.get("__name__") != MEMORY for labels in series):
                other = await self._other_usage(endpoint, namespaces, span)
                series += other.series if other else ()
            known = self._known(series, by_node=trusted)
            if not _is_enough(known, namespaces, self._named(series), trusted=trusted):
                await self.pods.look_up(self._named(series).items())
                known = self._known(series, by_node=trusted)
            if _is_enough(known, namespaces, self._named(series), trusted=trusted):
                has_usage = any(labels.get("__name__") == MEMORY for labels in series)
                found_pods = KnownPods(has_usage, sorted(known), span.end, other)
                if has_usage:
                    break
        return found_pods

    @property
    def has_running_pods(self) -> bool:
        return bool(self._namespaces_to_ask(""))

    async def agree(self, one: HttpEndpoint, other: HttpEndpoint, found_pods: KnownPods) -> bool:
        """Whether two backends report the same usage, as a Prometheus and its Thanos do."""
        compared = [
            (query, self._selectors(metric, found_pods.namespaces))
            for metric, query in ((CPU, "rate({}[1h])"), (MEMORY, "avg_over_time({}[1h])"))
        ]
        if found_pods.other:
            compared = [("avg_over_time({}[1h])", found_pods.other.selectors)]
        for query, selectors in compared:
            whole = " or ".join(query.format(selector) for selector in selectors)
            ours, theirs = [await self._usage(each, whole, found_pods) for each in (one, other)]
            shared = ours.keys() & theirs.keys()
            if not shared or any(disagree(ours[key], theirs[key]) for key in shared):
                return False
        return True

    def _namespaces_to_ask(self, home: str) -> list[str]:
        """Returns the namespaces to ask about: small ones first, then by their oldest pod."""
        ranked = sorted(
            (len(pods) if len(pods) > _SMALL_NAMESPACE else 0, min(since), name)
            for name, pods in self.pods.by_namespace.items()
            if name != home and (since := [p.running_since for p in pods.values() if p.active])
        )
        return [name for *_, name in ranked]

    def _selectors(self, metric: str, namespaces: Sequence[str]) -> list[Selector]:
        # A backend before Prometheus 3 would refuse the whole request for one dotted label.
        every, chosen = spellings("namespace", self.label_names), self.label_names.values()
        labels = (each for each in every if each in chosen or not needs_quotes(each))
        return [Selector(metric, (Matcher.any_of(label, namespaces),)) for label in labels]

    async def _series(
        self, endpoint: HttpEndpoint, namespaces: Sequence[str], span: Span
    ) -> list[Labels]:
        selectors = [s for m in (MEMORY, POD_OWNER) for s in self._selectors(m, namespaces)]
        series = replies.label_sets(await probe(endpoint, "series", _matching(selectors, span)))
        return [each for each in series if guess_subject(each, self.label_names)[0] in namespaces]

    async def _other_usage(
        self, endpoint: HttpEndpoint, namespaces: Sequence[str], span: Span
    ) -> _OtherUsage | None:
        """Looks for these namespaces' working set under the other schemes' names."""
        schemes = {each.memory: each for each in self.schemes if each.name != CADVISOR}
        stored: Sequence[str] = ()
        with suppress(SourceError):
            params = _matching([Selector(metric) for metric in schemes], span)
            stored = replies.label_values(await probe(endpoint, "label/__name__/values", params))
        for scheme in (schemes[metric] for metric in schemes if metric in stored):
            for label in scheme.spellings("namespace", self.label_names):
                scope = Matcher.any_of(label, namespaces), *scheme.metrics[MEMORY].matchers
                selectors = [Selector(scheme.memory, scope)]
                with suppress(SourceError):
                    body = await probe(endpoint, "series", _matching(selectors, span))
                    if series := [self._as_usual(scheme, s) for s in replies.label_sets(body)]:
                        return _OtherUsage(scheme, selectors, series)
        return None

    def _as_usual(self, scheme: NamingScheme, labels: Labels) -> Labels:
        """Returns a working set series with its subject in the labels that are looked at first."""
        own = scheme.labels_among(labels, self.label_names)
        subject = {spellings(r, self.label_names)[0]: labels[own[r]] for r in ROLES if r in own}
        return labels | subject | {"__name__": MEMORY}

    def _known(self, series: Sequence[Labels], *, by_node: bool) -> set[str]:
        """Returns the namespaces in which at least one series matches a pod of this cluster.

        A series matches if it has the pod's UID, container ID or randomly generated name. With
        `by_node`, the pod's name and node are enough. If `names_suffice` is set too, the name
        alone is enough, unless any series gives a live pod another UID or node.
        """
        known, named, contradicted = set(), set(), False
        for labels in series:
            namespace, pod, _ = guess_subject(labels, self.label_names)
            match = self.pods.match(namespace, pod, labels)
            if cannot_be_guessed(pod, match) or (match is Match.SAME_NODE and by_node):
                known.add(namespace)
            elif match is Match.SAME_NAME:
                named.add(namespace)
            contradicted |= match in (Match.OTHER_UID, Match.OTHER_NODE)
        return known | named if by_node and self.names_suffice and not contradicted else known

    def _named(self, series: Sequence[Labels]) -> dict[str, str]:
        """Returns, for each namespace, one live pod whose name is in the series."""
        named = (guess_subject(labels, self.label_names)[:2] for labels in series)
        return dict(key for key in named if self.pods.get(*key))

    async def _usage(
        self, endpoint: HttpEndpoint, query: str, known: KnownPods
    ) -> dict[object, float]:
        params = [("query", query), ("time", str(known.time // SECOND))]
        found: dict[object, float] = {}
        for labels, value in replies.vector(await probe(endpoint, "query", params)) or ():
            usual = self._as_usual(known.other.scheme, labels) if known.other else labels
            names = guess_subject(usual, self.label_names)
            match = self.pods.match(*names[:2], labels)
            if names[2] and match not in (Match.NO_SUCH_POD, Match.OTHER_UID, Match.OTHER_NODE):
                found[names] = max(value, found.get(names, 0))
        return found


def _matching(selectors: Sequence[Selector], span: Span) -> list[tuple[str, str]]:
    times = ("start", str(max(0, span.start) // SECOND)), ("end", str(span.end // SECOND))
    return [*(("match[]", str(selector)) for selector in selectors), *times]


def _is_enough(
    known: set[str], asked: Sequence[str], named: Mapping[str, str], *, trusted: bool
) -> bool:
    """Whether a backend knows enough namespaces. An untrusted one's owner may own several."""
    return bool(known) and (trusted or (2 * len(known) >= len(asked) and named.keys() <= known))


async def probe(endpoint: HttpEndpoint, route: str, params: Sequence[tuple[str, str]]) -> bytes:
    """Sends one GET to the query API, with a short timeout since it may not be a backend."""
    path = f"/api/v1/{route}"
    try:
        async with (
            asyncio.timeout(3 * _PROBE_SECONDS),  # a reply that trickles in is never silent
            endpoint.request("GET", path, params=params, timeout=_PROBE_SECONDS) as response,
        ):
            return await read_body(response, _REPLY_BYTES)
    except TimeoutError:
        raise Unreachable("its reply takes too long", timed_out=True) from None
