"""Decodes the NodeMetrics and PodMetrics of metrics.k8s.io/v1beta1."""

from datetime import datetime

from msgspec import field

from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.k8s.wire.schema import Fields, millis
from trimtab.usage.live.model import ContainerSample, PodSample, Reading

PATH = "/apis/metrics.k8s.io/v1beta1"


class _Name(Fields):
    name: str = ""
    namespace: str = ""


class _Usage(Fields):
    cpu: str | None = None
    memory: str | None = None


class _Container(Fields):
    name: str = ""
    usage: _Usage | None = None


class MetricsItem(Fields):
    """Holds a NodeMetrics, which has `usage`, or a PodMetrics, which has `containers`."""

    metadata: _Name = field(default_factory=_Name)
    timestamp: datetime | None = None
    usage: _Usage | None = None
    containers: list[_Container] | None = None


def node_reading(item: MetricsItem) -> Reading | None:
    return _reading(millis(item.timestamp), item.usage)


def pod_sample(item: MetricsItem) -> PodSample:
    time = millis(item.timestamp)
    containers = (ContainerSample(c.name, _reading(time, c.usage)) for c in item.containers or ())
    return PodSample(item.metadata.namespace, item.metadata.name, tuple(containers))


def _reading(time: int | None, usage: _Usage | None) -> Reading | None:
    if time is None or usage is None:
        return None
    cpu, memory = _amount(usage.cpu), _amount(usage.memory)
    return None if cpu is None and memory is None else Reading(time, cpu, memory)


def _amount(text: str | None) -> float | None:
    if text is None:
        return None
    # metrics-server's two usual forms are parsed here, ten times as fast as by Quantity.
    if len(text) < 20:
        if text.endswith("n") and text[:-1].isdecimal():
            return int(text[:-1]) / 1e9
        if text.endswith("Ki") and text[:-2].isdecimal():
            return int(text[:-2]) * 1024
    try:
        amount = float(Quantity.parse(text).amount)
    except InputError:
        return None
    return amount if amount >= 0 else None
