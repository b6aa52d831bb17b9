"""Reads what a working set hides: page cache, and memory that belongs to the pod as a whole."""

from trimtab.model.cluster import Namespace
from trimtab.model.profile import MemoryDetail
from trimtab.model.times import Span
from trimtab.model.usage import ContainerKey
from trimtab.profiling.history import History
from trimtab.sources.prometheus.client import Prometheus
from trimtab.sources.prometheus.naming import Naming


class MemoryReader:
    def __init__(self, store: Prometheus, naming: Naming) -> None:
        self._store = store
        self._naming = naming

    async def read(
        self, namespace: Namespace, history: History, window: Span
    ) -> dict[ContainerKey, MemoryDetail]:
        return {}
