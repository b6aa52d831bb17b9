"""Makes up the small cluster of `--demo` and its usage, which are the same in every run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from trimtab.base.resources import GI, MI, Amounts, Resources
from trimtab.base.series import Floats, Mask, Rates, Readings
from trimtab.base.times import DAY, HOUR, MINUTE, Span
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.pods import pod_requests
from trimtab.k8s.snapshot import LimitRange, Namespace, Node, Snapshot
from trimtab.k8s.workloads import Container, OomKill, Pod, PodSpec, Target, Workload
from trimtab.usage.samples import ContainerKey, PodUsage, Recording

_NODES = 8
_Curve = Callable[[Floats], Floats]  # usage as a function of the day, which counts up to 0
_SEED = 7
_END = 1_767_225_600_000  # 2026-01-01, so that every run prints the same
_LENGTH = 14  # days
_STEP = MINUTE
_TIMES = np.arange(_END - _LENGTH * DAY + _STEP, _END + 1, _STEP)
_DAYS = (_TIMES - _END) / DAY
_API_VERSIONS = {"CronJob": "batch/v1"}
_PERIODS_A_SECOND = 10.0
_HPA_TARGET = 50

# The `team` label of each workload. One has none, as in most clusters.
_TEAMS = {
    **dict.fromkeys(("checkout", "postgres"), "payments"),
    **dict.fromkeys(("api", "web", "search"), "storefront"),
    **dict.fromkeys(("indexer", "kafka", "report"), "analytics"),
    **dict.fromkeys(("auth", "dns"), "platform"),
}


@dataclass(frozen=True)
class _Container:
    """A container, and the usage to make up for it."""

    container: Container
    cpu: _Curve  # what it would use without a limit
    memory: _Curve
    oom_killed_days_ago: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Workload:
    """A workload, and how its pods behave."""

    namespace: str
    kind: str
    name: str
    replicas: int
    containers: tuple[_Container, ...]
    running: Callable[[Floats], Mask] = field(default=np.isfinite)
    first_pod_factor: float = 1  # how many times more CPU the first pod uses
    daily_noise: float = 0.05  # by about how much one day's load differs from the usual
    startup: float = 0  # cores, for its first minute
    started_days_ago: tuple[int, ...] = ()
    autoscaled: bool = False


def _flat(level: float) -> _Curve:
    return lambda days: np.full(len(days), level)


def _daily(low: float, high: float) -> _Curve:
    return lambda days: low + (high - low) * np.sin(np.pi * days) ** 4


def _growing(curve: _Curve, share_a_day: float) -> _Curve:
    return lambda days: curve(days) * (1 + share_a_day) ** days


def _leak(low: float, high: float, days_to_fill: float) -> _Curve:
    return lambda days: low + (high - low) * (days / days_to_fill % 1)


def _sizes(
    cpu: float, memory: float, *, cpu_limit: float | None = None, memory_limit: float | None = None
) -> Resources:
    return Resources(Amounts(cpu, memory), Amounts(cpu_limit, memory_limit))


def _app(
    resources: Resources, cpu: _Curve, memory: _Curve, oom_killed_days_ago: tuple[float, ...] = ()
) -> tuple[_Container]:
    return (_Container(Container("app", resources), cpu, memory, oom_killed_days_ago),)


def _workloads() -> Iterator[_Workload]:
    """Lists the demo's workloads. Each shows one situation that is worth knowing."""
    leaking = _app(
        _sizes(0.25, 384 * MI, memory_limit=512 * MI),
        _daily(0.1, 0.2),
        _leak(250 * MI, 490 * MI, 5),
        oom_killed_days_ago=(10, 5),
    )
    yield _Workload("shop", "Deployment", "checkout", 2, leaking, daily_noise=0)
    throttled = _app(_sizes(0.2, GI, cpu_limit=0.6), _daily(0.25, 0.7), _flat(800 * MI))
    yield _Workload("data", "Deployment", "indexer", 2, throttled)
    proxy = _Container(
        Container("proxy", _sizes(0.5, 512 * MI), "sidecar"), _daily(0.02, 0.05), _flat(70 * MI)
    )
    traffic, cache = _growing(_daily(0.15, 0.45), 0.015), _growing(_daily(0.9 * GI, GI), 0.01)
    api = _app(_sizes(2, 4 * GI, memory_limit=4 * GI), traffic, cache)
    yield _Workload("shop", "Deployment", "api", 8, (proxy, *api), daily_noise=0.12)
    kafka = _app(_sizes(4, 8 * GI), _daily(0.2, 0.4), _flat(5 * GI))
    yield _Workload("data", "StatefulSet", "kafka", 3, kafka, first_pod_factor=5)
    jvm = _app(_sizes(2, 2 * GI), _flat(0.02), _flat(1.1 * GI))
    yield _Workload("ops", "Deployment", "auth", 3, jvm, startup=2, started_days_ago=(13, 9, 6, 2))
    guaranteed = _sizes(4, 8 * GI, cpu_limit=4, memory_limit=8 * GI)
    postgres = _app(guaranteed, _daily(0.4, 1.1), _flat(3 * GI))
    yield _Workload("data", "StatefulSet", "postgres", 1, postgres)
    web = _app(_sizes(2, GI), _daily(0.3, 0.6), _flat(300 * MI))
    yield _Workload("shop", "Deployment", "web", 4, web, daily_noise=0.2, autoscaled=True)
    report = _app(_sizes(2, 2 * GI), _flat(0.7), _flat(600 * MI))
    yield _Workload(
        "data", "CronJob", "report", 0, report, lambda days: days % 1 < 0.02, daily_noise=0.25
    )
    logs = _app(Resources(), _daily(0.02, 0.06), _flat(90 * MI))
    yield _Workload("ops", "DaemonSet", "logs", _NODES, logs)
    new = _app(_sizes(1, 2 * GI), _flat(0.1), _flat(400 * MI))
    yield _Workload("shop", "Deployment", "search", 2, new, lambda days: days > -3 * HOUR / DAY)
    dns = _app(_sizes(0.09, 128 * MI), _daily(0.05, 0.08), _flat(110 * MI))
    yield _Workload("ops", "Deployment", "dns", 2, dns, daily_noise=0)


def _pod_names(demo: _Workload) -> list[str]:
    return [f"{demo.name}-{number}" for number in range(max(1, demo.replicas))]


def _scheduled(demo: _Workload, spec: PodSpec, requested: dict[str, float]) -> list[str]:
    """Picks a node for each pod: the emptiest one, as the scheduler prefers."""
    if demo.kind == "DaemonSet":
        return list(requested)
    nodes = []
    for _ in range(demo.replicas):
        nodes.append(min(requested, key=requested.__getitem__))
        requested[nodes[-1]] += pod_requests(spec).cpu or 0
    return nodes or [""]


def _autoscaler(demo: _Workload) -> Autoscaler:
    target = {"type": "Utilization", "averageUtilization": _HPA_TARGET}
    return Autoscaler(
        demo.name,
        (Metric("cpu", "Utilization", _HPA_TARGET),),
        demo.replicas,
        3 * demo.replicas,
        declared=({"type": "Resource", "resource": {"name": "cpu", "target": target}},),
    )


def _workload(demo: _Workload, requested: dict[str, float]) -> Workload:
    spec = PodSpec(tuple(part.container for part in demo.containers))
    names = _pod_names(demo)
    oom_kills = tuple(
        OomKill(
            names[0],
            "",
            part.container.name,
            run,
            _END - round(days * DAY),
            part.container.resources.limits.memory,
            part.container.resources.requests.memory,
        )
        for part in demo.containers
        for run, days in enumerate(part.oom_killed_days_ago)
    )
    api_version = _API_VERSIONS.get(demo.kind, "apps/v1")
    return Workload(
        namespace=demo.namespace,
        kind=demo.kind,
        name=demo.name,
        spec=spec,
        api_version=api_version,
        labels={"app": demo.name} | ({"team": _TEAMS[demo.name]} if demo.name in _TEAMS else {}),
        replicas=demo.replicas,
        batch=demo.kind == "CronJob",
        pods=tuple(
            Pod(
                name,
                spec,
                None,
                node,
                bool(demo.replicas),
                oom_kills=oom_kills * (name == names[0]),
            )
            for name, node in zip(names, _scheduled(demo, spec, requested), strict=True)
        ),
        autoscalers=(_autoscaler(demo),) * demo.autoscaled,
        target=Target(api_version, demo.kind, demo.name),
    )


def _load(demo: _Workload, days: Floats, random: np.random.Generator) -> Floats:
    """Returns a random load multiplier for each time, so that some days are busier."""
    midnights = np.arange(-_LENGTH, 1)
    return np.interp(days, midnights, random.lognormal(0, demo.daily_noise, len(midnights)))


def _usage(demo: _Workload, part: _Container, random: np.random.Generator) -> Iterator[PodUsage]:
    running = demo.running(_DAYS)
    times, days = _TIMES[running], _DAYS[running]
    lengths, load = np.full(len(times), _STEP), _load(demo, days, random)
    starts = tuple(_END - each * DAY for each in demo.started_days_ago)
    limit = part.container.resources.limits.cpu
    for number, pod in enumerate(_pod_names(demo)):
        cpu = part.cpu(days) * load * random.lognormal(0, 0.12, len(days))
        cpu *= 1 if number else demo.first_pod_factor
        cpu[np.isin(times - _STEP, starts)] = demo.startup
        memory = np.floor(part.memory(days) * load**0.4 * random.uniform(0.98, 1.02, len(days)))
        used = Rates(times, np.minimum(cpu, limit or np.inf), lengths)
        usage = PodUsage(pod, used, Readings(times, memory), starts=starts)
        if limit:
            usage = usage._replace(
                periods=Rates(times, np.full(len(times), _PERIODS_A_SECOND), lengths),
                throttled=Rates(times, np.where(cpu > limit, _PERIODS_A_SECOND, 0.0), lengths),
            )
        yield usage


def demo_recording() -> Recording:
    """Returns the demo's cluster with two weeks of usage."""
    random = np.random.default_rng(_SEED)
    nodes = tuple(
        Node(f"node-{number}", Amounts(7.9, 29 * GI), other_allocatable={"pods": 110})
        for number in range(_NODES)
    )
    requested = {node.name: 0.0 for node in nodes}
    workloads: dict[str, list[Workload]] = {}
    usage: dict[str, dict[ContainerKey, list[PodUsage]]] = {}
    for demo in _workloads():
        workload = _workload(demo, requested)
        workloads.setdefault(demo.namespace, []).append(workload)
        for part in demo.containers:
            key = ContainerKey(workload.key, part.container.name)
            usage.setdefault(demo.namespace, {})[key] = list(_usage(demo, part, random))
    floor = LimitRange(name="floor", scope="Container", minimum=Amounts(cpu=0.1))
    namespaces = tuple(
        Namespace(name, tuple(own), (floor,) * (name == "shop"))
        for name, own in sorted(workloads.items())
    )
    return Recording(Snapshot(namespaces, nodes), usage, Span(int(_TIMES[0]), _END + 1))
