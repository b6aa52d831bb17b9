"""A small synthetic cluster for `--demo`: the stories' objects, nodes and usage."""

from collections.abc import Iterator

import numpy as np

from trimtab.base.resources import GI, Amounts
from trimtab.base.series import Floats, Rates, Readings
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.pods import pod_requests
from trimtab.k8s.snapshot import LimitRange, Namespace, Node, Snapshot
from trimtab.k8s.workloads import Kill, Pod, PodSpec, Target, Workload
from trimtab.usage.samples import ContainerKey, PodUsage, Recording
from trimtab.usage.sources.demo.workloads import NODES, Part, Story, stories

_SEED = 7
_END = 1_767_225_600_000  # 2026-01-01, so that every run prints the same
_LENGTH = 14  # days
_STEP = MINUTE
_TIMES = np.arange(_END - _LENGTH * DAY + _STEP, _END + 1, _STEP)
_DAYS = (_TIMES - _END) / DAY
_API_VERSIONS = {"CronJob": "batch/v1"}
_PERIODS_A_SECOND = 10.0
_HPA_TARGET = 50


def _pod_names(story: Story) -> list[str]:
    return [f"{story.name}-{number}" for number in range(max(1, story.replicas))]


def _scheduled(story: Story, spec: PodSpec, taken: dict[str, float]) -> list[str]:
    """A node for each pod: the emptiest, as the scheduler prefers."""
    if story.kind == "DaemonSet":
        return list(taken)
    nodes = []
    for _ in range(story.replicas):
        nodes.append(min(taken, key=taken.__getitem__))
        taken[nodes[-1]] += pod_requests(spec).cpu or 0
    return nodes or [""]


def _autoscaler(story: Story) -> Autoscaler:
    target = {"type": "Utilization", "averageUtilization": _HPA_TARGET}
    return Autoscaler(
        story.name,
        (Metric("cpu", "Utilization", _HPA_TARGET),),
        story.replicas,
        3 * story.replicas,
        declared=({"type": "Resource", "resource": {"name": "cpu", "target": target}},),
    )


def _workload(story: Story, taken: dict[str, float]) -> Workload:
    spec = PodSpec(tuple(part.container for part in story.parts))
    names = _pod_names(story)
    kills = tuple(
        Kill(
            names[0],
            "",
            part.container.name,
            run,
            _END - round(days * DAY),
            part.container.resources.limits.memory,
            part.container.resources.requests.memory,
        )
        for part in story.parts
        for run, days in enumerate(part.killed_days_ago)
    )
    api_version = _API_VERSIONS.get(story.kind, "apps/v1")
    return Workload(
        namespace=story.namespace,
        kind=story.kind,
        name=story.name,
        spec=spec,
        api_version=api_version,
        labels={"app": story.name},
        replicas=story.replicas,
        batch=story.kind == "CronJob",
        pods=tuple(
            Pod(name, spec, None, node, bool(story.replicas), kills=kills * (name == names[0]))
            for name, node in zip(names, _scheduled(story, spec, taken), strict=True)
        ),
        autoscalers=(_autoscaler(story),) * story.autoscaled,
        target=Target(api_version, story.kind, story.name),
    )


def _load(story: Story, days: Floats, random: np.random.Generator) -> Floats:
    """Busy days and quiet ones, which all its pods share."""
    midnights = np.arange(-_LENGTH, 1)
    return np.interp(days, midnights, random.lognormal(0, story.fickle, len(midnights)))


def _usage(story: Story, part: Part, random: np.random.Generator) -> Iterator[PodUsage]:
    running = story.running(_DAYS)
    times, days = _TIMES[running], _DAYS[running]
    lengths, load = np.full(len(times), _STEP), _load(story, days, random)
    starts = tuple(_END - each * DAY for each in story.started_days_ago)
    limit = part.container.resources.limits.cpu
    for number, pod in enumerate(_pod_names(story)):
        cpu = part.cpu(days) * load * random.lognormal(0, 0.12, len(days))
        cpu *= 1 if number else story.leader
        cpu[np.isin(times - _STEP, starts)] = story.startup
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
    random = np.random.default_rng(_SEED)
    nodes = tuple(
        Node(f"node-{number}", Amounts(7.9, 29 * GI), other_allocatable={"pods": 110})
        for number in range(NODES)
    )
    taken = {node.name: 0.0 for node in nodes}
    workloads: dict[str, list[Workload]] = {}
    usage: dict[str, dict[ContainerKey, list[PodUsage]]] = {}
    for story in stories():
        workload = _workload(story, taken)
        workloads.setdefault(story.namespace, []).append(workload)
        for part in story.parts:
            key = ContainerKey(workload.key, part.container.name)
            usage.setdefault(story.namespace, {})[key] = list(_usage(story, part, random))
    least = LimitRange(name="floor", scope="Container", minimum=Amounts(cpu=0.1))
    namespaces = tuple(
        Namespace(name, tuple(members), (least,) * (name == "shop"))
        for name, members in sorted(workloads.items())
    )
    return Recording(Snapshot(namespaces, nodes), usage, Span(int(_TIMES[0]), _END + 1))
