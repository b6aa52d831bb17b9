"""The demo's workloads. Each shows one situation worth knowing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from trimtab.base.resources import GI, MI, Amounts, Resources
from trimtab.base.series import Floats
from trimtab.base.times import DAY, HOUR
from trimtab.k8s.workloads import Container

NODES = 8
Shape = Callable[[Floats], Floats]  # from days, which count up to 0, to usage


@dataclass(frozen=True)
class Part:
    container: Container
    cpu: Shape  # what it would use without a limit
    memory: Shape
    killed_days_ago: tuple[float, ...] = ()


@dataclass(frozen=True)
class Story:
    namespace: str
    kind: str
    name: str
    replicas: int
    parts: tuple[Part, ...]
    running: Callable[[Floats], np.typing.NDArray[np.bool_]] = field(default=np.isfinite)
    leader: float = 1  # how much harder the first pod works
    fickle: float = 0.05  # by about how much one day's load differs from the usual
    startup: float = 0  # cores, for its first minute
    started_days_ago: tuple[int, ...] = ()
    autoscaled: bool = False


def _flat(level: float) -> Shape:
    return lambda days: np.full(len(days), level)


def _daily(low: float, high: float) -> Shape:
    return lambda days: low + (high - low) * np.sin(np.pi * days) ** 4


def _growing(shape: Shape, share_a_day: float) -> Shape:
    return lambda days: shape(days) * (1 + share_a_day) ** days


def _leak(low: float, high: float, days_to_fill: float) -> Shape:
    return lambda days: low + (high - low) * (days / days_to_fill % 1)


def _sizes(
    cpu: float, memory: float, *, cpu_limit: float | None = None, memory_limit: float | None = None
) -> Resources:
    return Resources(Amounts(cpu, memory), Amounts(cpu_limit, memory_limit))


def _app(
    resources: Resources, cpu: Shape, memory: Shape, killed_days_ago: tuple[float, ...] = ()
) -> tuple[Part]:
    return (Part(Container("app", resources), cpu, memory, killed_days_ago),)


def stories() -> Iterator[Story]:
    leaking = _app(
        _sizes(0.25, 384 * MI, memory_limit=512 * MI),
        _daily(0.1, 0.2),
        _leak(250 * MI, 490 * MI, 5),
        killed_days_ago=(10, 5),
    )
    yield Story("shop", "Deployment", "checkout", 2, leaking, fickle=0)
    throttled = _app(_sizes(0.2, GI, cpu_limit=0.6), _daily(0.25, 0.7), _flat(800 * MI))
    yield Story("data", "Deployment", "indexer", 2, throttled)
    proxy = Part(
        Container("proxy", _sizes(0.5, 512 * MI), "sidecar"), _daily(0.02, 0.05), _flat(70 * MI)
    )
    traffic, cache = _growing(_daily(0.15, 0.45), 0.015), _growing(_daily(0.9 * GI, GI), 0.01)
    api = _app(_sizes(2, 4 * GI, memory_limit=4 * GI), traffic, cache)
    yield Story("shop", "Deployment", "api", 8, (proxy, *api), fickle=0.12)
    kafka = _app(_sizes(4, 8 * GI), _daily(0.2, 0.4), _flat(5 * GI))
    yield Story("data", "StatefulSet", "kafka", 3, kafka, leader=5)
    jvm = _app(_sizes(2, 2 * GI), _flat(0.02), _flat(1.1 * GI))
    yield Story("ops", "Deployment", "auth", 3, jvm, startup=2, started_days_ago=(13, 9, 6, 2))
    guaranteed = _sizes(4, 8 * GI, cpu_limit=4, memory_limit=8 * GI)
    postgres = _app(guaranteed, _daily(0.4, 1.1), _flat(3 * GI))
    yield Story("data", "StatefulSet", "postgres", 1, postgres)
    web = _app(_sizes(2, GI), _daily(0.3, 0.6), _flat(300 * MI))
    yield Story("shop", "Deployment", "web", 4, web, fickle=0.2, autoscaled=True)
    report = _app(_sizes(2, 2 * GI), _flat(0.7), _flat(600 * MI))
    yield Story("data", "CronJob", "report", 0, report, lambda days: days % 1 < 0.02, fickle=0.25)
    logs = _app(Resources(), _daily(0.02, 0.06), _flat(90 * MI))
    yield Story("ops", "DaemonSet", "logs", NODES, logs)
    new = _app(_sizes(1, 2 * GI), _flat(0.1), _flat(400 * MI))
    yield Story("shop", "Deployment", "search", 2, new, lambda days: days > -3 * HOUR / DAY)
    dns = _app(_sizes(0.09, 128 * MI), _daily(0.05, 0.08), _flat(110 * MI))
    yield Story("ops", "Deployment", "dns", 2, dns, fickle=0)
