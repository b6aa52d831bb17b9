"""Reads a DeschedulerPolicy file, or a ConfigMap manifest with one, as a RebalancePolicy.

It accepts what the descheduler accepts, and notes whatever `rebalance` does not carry out.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from trimtab.base.documents import parse_documents, read_documents
from trimtab.base.errors import InputError
from trimtab.base.go_decoding import as_go_reads
from trimtab.base.notes import Note, some_of
from trimtab.base.times import parse_duration
from trimtab.features.rebalance import model
from trimtab.features.rebalance.readers import descheduler_schema as schema
from trimtab.k8s.selectors import parse_selector

MAX_STRATEGIES = 20
_KIND, _VERSION = "DeschedulerPolicy", "descheduler/v1alpha2"
_LOW, _HIGH, _EVICTOR = "LowNodeUtilization", "HighNodeUtilization", "DefaultEvictor"
_SOURCES = ("KubernetesMetrics", "Prometheus")
_RESOURCE = re.compile(
    rf"cpu|memory|pods|ephemeral-storage|{model.QUERY}|.+/.+|(hugepages|attachable-volumes)-.+"
)
_NAMESPACE = re.compile("[-a-z0-9]+")
_NOTHING_TO_RUN = Note(
    "nothing-to-do", f"There is nothing to run; enable {_LOW} or {_HIGH} under plugins.balance."
)

T = TypeVar("T")


class _Unmeasurable(InputError):
    """A plugin that the descheduler loads, but whose loads neither it nor we can measure."""


@dataclass
class _LeftOut:
    """Collects the parts of a policy that are not carried out, for the report's notes."""

    plugins: list[str] = field(default_factory=list)
    unmeasurable: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)

    def notes(self) -> Iterator[Note]:
        for code, verb, names in (
            ("not-run", "not run", self.plugins + self.unmeasurable),
            ("not-carried-out", "without effect", self.settings),
        ):
            if names:
                listed = some_of(list(dict.fromkeys(names)), 20)
                yield Note(code, f"In the policy, but {verb}: {listed}.")


def read_policy(path: Path) -> model.RebalancePolicy:
    repeated: list[str] = []
    unknown: list[str] = []
    documents = read_documents(path, "the policy", repeated)
    try:
        found = list(_policies(documents, repeated))
        if not found:
            raise InputError(f"it holds 0 documents of `kind: {_KIND}`; give it one")
        if found[0].get("apiVersion") != _VERSION:
            raise InputError(f"only `apiVersion: {_VERSION}` is read; convert it to that")
        policy, left_out = _convert(found[0], schema.DeschedulerPolicy, unknown), _LeftOut()
        left_out.settings += [f"the unknown field {each}" for each in unknown]
        left_out.settings += [f"an earlier value of {key}" for key in repeated]
        left_out.settings += [f"a later {_KIND}" for _ in found[1:]]
        return _policy(policy, left_out)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _policies(documents: list[Any], repeated: list[str]) -> Iterator[dict[str, Any]]:
    for each in (each for each in documents if isinstance(each, dict)):
        implied = _KIND if each.get("apiVersion") == _VERSION else None
        if (each.get("kind") or implied) == _KIND:
            yield each
        elif each.get("kind") == "ConfigMap" and isinstance(each.get("data"), dict):
            for key, text in each["data"].items():
                if isinstance(text, str) and (_KIND in text or _VERSION in text):
                    inner = parse_documents(text, f"the ConfigMap's {key}", repeated)
                    yield from _policies(inner, repeated)


def _convert(value: Any, struct: type[T], unknown: list[str] | None = None) -> T:
    try:
        value = as_go_reads(value, struct, [] if unknown is None else unknown)
        return msgspec.convert(value, struct, strict=False)
    except msgspec.ValidationError as error:
        advice = "check its spelling, its indentation, and that numbers have no % or comma"
        raise InputError(f"{str(error)[:300]}; {advice}") from None


def _policy(policy: schema.DeschedulerPolicy, left_out: _LeftOut) -> model.RebalancePolicy:
    providers = _providers(policy)
    left_out.settings += [f"the source {each[:80]!r}" for each in providers if each not in _SOURCES]
    strategies: list[model.Strategy] = []
    for profile in policy.profiles:
        strategies += _strategies(profile, policy, set(providers), left_out)
    if not strategies and left_out.unmeasurable:
        raise InputError(f"nothing can run: {left_out.unmeasurable[0]}")
    if len(strategies) > MAX_STRATEGIES:
        raise InputError(f"it enables over {MAX_STRATEGIES} plugins to run; split it")
    for strategy in strategies:
        left_out.settings += _unmatched_names(strategy)
    grace = policy.grace_period_seconds
    if grace is not None and grace < 0:
        grace = None
        left_out.settings.append("a negative gracePeriodSeconds")
    prometheus = providers.get("Prometheus", schema.PrometheusProvider())
    return model.RebalancePolicy(
        strategies=tuple(strategies),
        nodes=parse_selector(policy.node_selector.strip()),
        grace_seconds=grace,
        prometheus=prometheus.url,
        token_secret=_token_secret(prometheus),
        notes=(*left_out.notes(), *[_NOTHING_TO_RUN] * (not strategies)),
    )


def _providers(policy: schema.DeschedulerPolicy) -> dict[str, schema.PrometheusProvider]:
    providers = {each.source: each.prometheus for each in policy.metrics_providers}
    if len(providers) < len(policy.metrics_providers):
        raise InputError("metricsProviders names a source twice; keep one")
    if policy.metrics_collector.enabled:
        if "KubernetesMetrics" in providers:
            raise InputError("metricsCollector and a KubernetesMetrics provider are one; keep one")
        providers["KubernetesMetrics"] = schema.PrometheusProvider()
    return providers


def _token_secret(prometheus: schema.PrometheusProvider) -> tuple[str, str] | None:
    if not prometheus.auth_token:
        return None
    secret = prometheus.auth_token.secret_reference
    if not (secret.namespace and secret.name):
        raise InputError("authToken.secretReference needs a namespace and a name; add both")
    return secret.namespace, secret.name


def _unmatched_names(strategy: model.Strategy) -> Iterator[str]:
    """Yields the names of resources and namespaces that match nothing, and so may be mistakes."""
    for resource in strategy.goal.low:
        if not _RESOURCE.fullmatch(resource):
            yield f"the threshold on {resource[:80]!r} (not a resource of a node)"
    for namespace in sorted(strategy.evictor.excluded):
        if not _NAMESPACE.fullmatch(namespace):
            yield f"the exclusion of {namespace[:80]!r} (not a namespace's name)"


def _strategies(
    profile: schema.DeschedulerProfile,
    policy: schema.DeschedulerPolicy,
    sources: set[str],
    left_out: _LeftOut,
) -> Iterator[model.Strategy]:
    """Yields a strategy for each supported plugin of a profile, and adds the rest to `left_out`."""
    args: dict[str, dict[str, Any]] = {}
    for each in profile.plugin_config:
        if args.setdefault(each.name, each.args) != each.args:
            left_out.settings.append(f"a later {each.name[:80]} in pluginConfig")
    balance = profile.plugins.balance
    enabled = dict.fromkeys(balance.enabled)
    run = [name for name in enabled if name in (_LOW, _HIGH) and name not in balance.disabled]
    named = [*args, *(name for each in astuple(profile.plugins) for name in each.enabled)]
    left_out.plugins += [name[:80] for name in named if name not in (*run, _EVICTOR)]
    for plugin in run:
        name = _EVICTOR
        try:
            evictor = _evictor(_convert(args.get(name, {}), schema.DefaultEvictorArgs))
            name, given = plugin, args.get(plugin, {})
            if plugin == _LOW:
                strategy = _spread(_convert(given, schema.LowUtilizationArgs), evictor, sources)
            else:
                strategy = _pack(_convert(given, schema.HighUtilizationArgs), evictor)
            yield replace(strategy, goal=_limited(strategy.goal, policy))
        except _Unmeasurable as error:
            left_out.unmeasurable.append(f"{name} of profile {profile.name[:80]} ({error})")
        except InputError as error:
            raise InputError(f"profile {profile.name[:80]}, {name}: {error}") from None


def _limited(goal: model.Goal, policy: schema.DeschedulerPolicy) -> model.Goal:
    per_node = (goal.max_per_node, policy.max_no_of_pods_to_evict_per_node)
    return replace(
        goal,
        max_total=policy.max_no_of_pods_to_evict_total,
        max_per_node=min((each for each in per_node if each is not None), default=None),
        max_per_namespace=policy.max_no_of_pods_to_evict_per_namespace,
    )


def _shares(percents: dict[str, float], prefix: str = "") -> model.Loads:
    if not percents:
        raise InputError(f"{prefix}no resource threshold is configured")
    for resource, percent in percents.items():
        if not 0 <= percent <= 100:
            raise InputError(f"{prefix}{resource[:80]} threshold not in [0, 100] range")
    return {resource: percent / 100 for resource, percent in percents.items()}


def _excluding(evictor: model.Evictor, args: schema.BalancePluginArgs) -> model.Evictor:
    if args.evictable_namespaces.include:
        raise InputError("only Exclude namespaces can be set, inclusion is not supported")
    return replace(evictor, excluded=frozenset(args.evictable_namespaces.exclude) - {""})


def _spread(
    args: schema.LowUtilizationArgs, evictor: model.Evictor, sources: set[str]
) -> model.Strategy:
    low = _shares(args.thresholds, "thresholds config is not valid: ")
    high = _shares(args.target_thresholds, "targetThresholds config is not valid: ")
    if low.keys() != high.keys():
        raise InputError("thresholds and targetThresholds configured different resources")
    for resource in low:
        if low[resource] > high[resource] and not args.use_deviation_thresholds:
            raise InputError(f"thresholds' {resource} percentage is greater than targetThresholds'")
    measure, query = _measure(args.metrics_utilization, sources)
    allowed = {
        "usage": {"cpu", "memory", "pods"},
        "query": {model.QUERY},
        "requests": set(low) - {model.QUERY},
    }
    if others := sorted(low.keys() - allowed[measure]):
        raise _Unmeasurable(
            f"{others[0][:80]} cannot be measured by {measure}; see metricsUtilization"
        )
    goal = model.Goal(
        measure=measure,
        low=low,
        high=high,
        deviation=args.use_deviation_thresholds,
        number_of_nodes=max(args.number_of_nodes, 0),
        max_per_node=args.eviction_limits.node,
    )
    return model.Strategy(goal, _excluding(evictor, args), query)


def _measure(
    given: schema.MetricsUtilization, sources: set[str]
) -> tuple[Literal["usage", "requests", "query"], str]:
    if given.source == "KubernetesMetrics" and (given.metrics_server or given.prometheus):
        raise InputError("KubernetesMetrics goes with neither metricsServer nor prometheus")
    source = given.source or ("KubernetesMetrics" if given.metrics_server else "")
    if not source:
        return "requests", ""
    if source not in sources:
        raise _Unmeasurable(f"the source {source} is not configured; add it to metricsProviders")
    if source == "KubernetesMetrics":
        return "usage", ""
    if not (given.prometheus and given.prometheus.query.strip()):
        raise InputError("the source Prometheus needs a query; add prometheus.query")
    return "query", given.prometheus.query


def _pack(args: schema.HighUtilizationArgs, evictor: model.Evictor) -> model.Strategy:
    low = _shares(args.thresholds)
    for mode in args.eviction_modes:
        if mode != "OnlyThresholdingResources":
            raise InputError(f"invalid eviction mode {mode[:80]}")
    if model.QUERY in low:
        raise _Unmeasurable(f"{model.QUERY} cannot be measured by requests; remove it")
    evictor = replace(evictor, must_request=frozenset(low if args.eviction_modes else ()))
    goal = model.Goal(
        mode="pack",
        measure="requests",
        low=low,
        high={},
        number_of_nodes=max(args.number_of_nodes, 0),
        scoring="MostAllocated",  # the plugin is of no use with any other
    )
    return model.Strategy(goal, _excluding(evictor, args))


def _evictor(args: schema.DefaultEvictorArgs) -> model.Evictor:
    priority, classes = args.priority_threshold, args.pod_protections.config.claims
    if priority.name and priority.value is not None:
        raise InputError("priorityThreshold has both a value and a name; keep one")
    return model.Evictor(
        protections=_protections(args),
        storage_classes=frozenset(each.name for each in classes.protected_storage_classes),
        priority_threshold=priority.value,
        priority_class=priority.name,
        selector=args.label_selector.requirements(),
        namespace_selector=args.namespace_label_selector.requirements(),
        destinations=parse_selector(args.node_selector.strip()) if args.node_fit else (),
        min_replicas=args.min_replicas,
        min_age=None if args.min_pod_age is None else _age(args.min_pod_age.strip()),
        obeys_preference=args.no_eviction_policy == "Mandatory",
    )


def _age(text: str) -> int:
    """Parses minPodAge. A Go duration may have a sign, and a negative age protects no pod."""
    age = parse_duration(text.lstrip("+-"))
    return 0 if text.startswith("-") else age


def _protections(args: schema.DefaultEvictorArgs) -> frozenset[str]:
    """Returns the pod protections in force. Each switch or listed name inverts one default."""
    switches = {
        "FailedBarePods": args.evict_failed_bare_pods,
        "SystemCriticalPods": args.evict_system_critical_pods,
        "PodsWithLocalStorage": args.evict_local_storage_pods,
        "DaemonSetPods": args.evict_daemon_set_pods,
        "PodsWithPVC": args.ignore_pvc_pods,
        "PodsWithoutPDB": args.ignore_pods_without_pdb,
    }
    off, on = args.pod_protections.default_disabled, args.pod_protections.extra_enabled
    if (off or on) and any(switches.values()):
        raise InputError("podProtections is mixed with an older switch; use only podProtections")
    for key, names, known in (
        ("defaultDisabled", off, model.DEFAULT_PROTECTIONS),
        ("extraEnabled", on, model.EXTRA_PROTECTIONS),
    ):
        if not set(names) <= known or len(set(names)) < len(names):
            raise InputError(f"podProtections.{key} takes {', '.join(sorted(known))}, each once")
    return model.DEFAULT_PROTECTIONS ^ {*off, *on, *(name for name in switches if switches[name])}
