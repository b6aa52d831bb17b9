"""Decides where page cache, or memory that a pod holds itself, is large enough to matter."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trimtab.base.resources import MI
from trimtab.base.times import Span
from trimtab.k8s.pods import with_defaults
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload
from trimtab.usage.profile import SLOT, MemoryDetail, Peaks
from trimtab.usage.profiling.history import History
from trimtab.usage.samples import ContainerKey

_MAY_BE_RAISED = 2 / 3  # of the request; a lower peak is not extrapolated past it
# Every container has some cache, and RSS leaves out the kernel's own memory.
_LEAST_CACHE, _LEAST_CACHE_SHARE = 64 * MI, 0.13
_LEAST_HELD = 16 * MI  # a sandbox and a few mounted secrets take less


class CacheSuspect(NamedTuple):
    """A container whose working set could raise its request, and so is checked for page cache."""

    key: ContainerKey
    peak: float
    peak_time: Span
    has_memory_volume: bool

    def is_much_cache(self, without_cache: float) -> bool:
        return self.peak - without_cache >= max(_LEAST_CACHE, _LEAST_CACHE_SHARE * self.peak)


def cache_suspects(namespace: Namespace, history: History) -> Iterator[CacheSuspect]:
    """Yields the containers whose memory peak is large, and near or above their request."""
    for workload in namespace.workloads:
        spec = with_defaults(workload.spec, namespace.limit_ranges)
        for container in spec.containers:
            key = ContainerKey(workload.key, container.name)
            peak, slot = highest_memory(history, key)
            request = container.resources.requests.memory or 0
            if peak >= max(_LEAST_CACHE, _MAY_BE_RAISED * request):
                yield CacheSuspect(
                    key, peak, Span(slot * SLOT, (slot + 1) * SLOT), spec.has_memory_volume
                )


def pod_memory_details(
    workload: Workload, held: float, history: History, known: Mapping[ContainerKey, MemoryDetail]
) -> dict[ContainerKey, MemoryDetail]:
    """Returns MemoryDetails that charge the pod's own `held` bytes to its largest container."""
    containers = (each for each in workload.spec.containers if each.role == "main")
    keys = {ContainerKey(workload.key, each.name): not each.injected for each in containers}
    largest = max(keys, key=lambda key: (keys[key], highest_memory(history, key)), default=None)
    return {
        key: known.get(key, MemoryDetail())._replace(
            held_by_pod=held if key == largest and held >= _LEAST_HELD else 0
        )
        for key in keys
    }


def highest_memory(history: History, key: ContainerKey) -> tuple[float, int]:
    """Returns a container's memory peak and its five-minute slot, or zeros if it has no samples."""

    def of(peaks: Peaks) -> tuple[float, int]:
        at = peaks.values.argmax()
        return peaks.values.item(at), peaks.slots.item(at)

    profile = history.profiles.get(key)
    return max(map(of, profile.memory.values() if profile else ()), default=(0, 0))
