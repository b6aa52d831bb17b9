"""Reads a DeschedulerPolicy file, or a ConfigMap manifest with one, as a RebalancePolicy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from trimtab.base.documents import parse_documents, read_documents
from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import parse_duration
from trimtab.features.rebalance import model
from trimtab.features.rebalance.readers import descheduler_schema as schema
from trimtab.k8s.selectors import parse_selector

MAX_STRATEGIES = 20
_KIND, _VERSION = "DeschedulerPolicy", "descheduler/v1alpha2"
_LOW, _HIGH, _EVICTOR = "LowNodeUtilization", "HighNodeUtilization", "DefaultEvictor"

T = TypeVar("T")


def read_policy(path: Path) -> model.RebalancePolicy:
    documents = read_documents(path, "the policy")
    try:
        found = list(_policies(documents))
        if len(found) != 1:
            raise InputError(f"it holds {len(found)} documents of `kind: {_KIND}`; give it one")
        if found[0].get("apiVersion") != _VERSION:
            raise InputError(f"only `apiVersion: {_VERSION}` is read; convert it to that")
        return _policy(_convert(_without_nulls(found[0]), schema.DeschedulerPolicy))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _policies(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for each in (each for each in documents if isinstance(each, dict)):
        if each.get("kind") == _KIND:
            yield each
        elif each.get("kind") == "ConfigMap" and isinstance(each.get("data"), dict):
            for key, text in each["data"].items():
                if isinstance(text, str) and _KIND in text:
                    yield from _policies(parse_documents(text, f"the ConfigMap's {key}"))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _convert(value: Any, struct: type[T]) -> T:
    try:
        return msgspec.convert(value, struct, strict=False)
    except msgspec.ValidationError as error:
        advice = "check its spelling, its indentation, and that numbers have no % or comma"
        raise InputError(f"{str(error)[:300]}; {advice}") from None


def _policy(policy: schema.DeschedulerPolicy) -> model.RebalancePolicy:
    providers = {each.source: each.prometheus for each in policy.metrics_providers}
    if len(providers) < len(policy.metrics_providers):
        raise InputError("metricsProviders names a source twice; keep one")
    if policy.metrics_collector.enabled:
        if "KubernetesMetrics" in providers:
            raise InputError("metricsCollector and a KubernetesMetrics provider are one; keep one")
        providers["KubernetesMetrics"] = schema.PrometheusProvider()
    strategies: list[model.Strategy] = []
    unused: list[str] = []
    for profile in policy.profiles:
        strategies += _strategies(profile, policy, set(providers), unused)
    not_run = f"not run: {some_of(list(dict.fromkeys(unused)), 20)}"
    if not strategies:
        others = f" ({not_run})" if unused else ""
        raise InputError(f"nothing to run{others}; enable {_LOW} or {_HIGH} under plugins.balance")
    if len(strategies) > MAX_STRATEGIES:
        raise InputError(f"it enables over {MAX_STRATEGIES} plugins to run; split it")
    prometheus = providers.get("Prometheus", schema.PrometheusProvider())
    secret = prometheus.auth_token.secret_reference if prometheus.auth_token else None
    return model.RebalancePolicy(
        strategies=tuple(strategies),
        nodes=parse_selector(policy.node_selector.strip()),
        grace_seconds=policy.grace_period_seconds,
        prometheus=prometheus.url,
        token_secret=(secret.namespace, secret.name) if secret else None,
        notes=(Note("not-run", f"In the policy, but {not_run}."),) if unused else (),
    )


def _strategies(
    profile: schema.DeschedulerProfile,
    policy: schema.DeschedulerPolicy,
    sources: set[schema.Source],
    unused: list[str],
) -> Iterator[model.Strategy]:
    """Yields a strategy for each supported plugin of a profile, and adds the rest to `unused`."""
    args = {each.name: each.args for each in profile.plugin_config}
    if len(args) < len(profile.plugin_config):
        raise InputError(f"profile {profile.name[:80]} configures a plugin twice; keep one")
    balance = profile.plugins.get("balance", schema.PluginSet())
    run = [n for n in balance.enabled if n in (_LOW, _HIGH) and n not in balance.disabled]
    named = [*args, *(name for each in profile.plugins.values() for name in each.enabled)]
    unused += [name for name in named if name not in (*run, _EVICTOR)]
    name = _EVICTOR
    try:
        evictor = _evictor(_convert(args.get(name, {}), schema.DefaultEvictorArgs))
        for name in run:
            if name == _LOW:
                strategy = _spread(
                    _convert(args.get(name, {}), schema.LowUtilizationArgs), evictor, sources
                )
            else:
                strategy = _pack(_convert(args.get(name, {}), schema.HighUtilizationArgs), evictor)
            yield replace(strategy, goal=_limited(strategy.goal, policy))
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
        if resource not in ("cpu", "memory", "pods", "ephemeral-storage", model.QUERY) and not (
            "/" in resource or resource.startswith("hugepages-")
        ):
            raise InputError(f"{prefix}{resource[:80]!r} is no resource; write cpu, memory or pods")
    return {resource: percent / 100 for resource, percent in percents.items()}


def _excluding(evictor: model.Evictor, args: schema.BalancePluginArgs) -> model.Evictor:
    if args.evictable_namespaces.include:
        raise InputError("only Exclude namespaces can be set, inclusion is not supported")
    return replace(evictor, excluded=frozenset(args.evictable_namespaces.exclude))


def _spread(
    args: schema.LowUtilizationArgs, evictor: model.Evictor, sources: set[schema.Source]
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
        raise InputError(f"{others[0]} cannot be measured by {measure}; see metricsUtilization")
    goal = model.Goal(
        measure=measure,
        low=low,
        high=high,
        deviation=args.use_deviation_thresholds,
        number_of_nodes=args.number_of_nodes,
        max_per_node=args.eviction_limits.node,
    )
    return model.Strategy(goal, _excluding(evictor, args), query)


def _measure(
    given: schema.MetricsUtilization, sources: set[schema.Source]
) -> tuple[Literal["usage", "requests", "query"], str]:
    if given.source == "KubernetesMetrics" and (given.metrics_server or given.prometheus):
        raise InputError("KubernetesMetrics goes with neither metricsServer nor prometheus")
    source: schema.Source | None = given.source or (
        "KubernetesMetrics" if given.metrics_server else None
    )
    if not source:
        return "requests", ""
    if source not in sources:
        raise InputError(f"the source {source} is not configured; add it to metricsProviders")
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
        raise InputError(f"{model.QUERY} cannot be measured by requests; remove it")
    evictor = replace(evictor, must_request=frozenset(low if args.eviction_modes else ()))
    goal = model.Goal(
        mode="pack",
        measure="requests",
        low=low,
        high={},
        number_of_nodes=args.number_of_nodes,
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
        priority_class=priority.name or "",
        selector=args.label_selector.requirements(),
        namespace_selector=args.namespace_label_selector.requirements(),
        destinations=parse_selector(args.node_selector.strip()) if args.node_fit else (),
        min_replicas=args.min_replicas,
        min_age=None if args.min_pod_age is None else parse_duration(args.min_pod_age.strip()),
        obeys_preference=args.no_eviction_policy == "Mandatory",
    )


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
