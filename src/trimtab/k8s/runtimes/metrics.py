"""Names the metrics in which each runtime's Prometheus client libraries report the heap."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from trimtab.k8s.runtimes.model import RuntimeName

Figure = Literal[
    "used",  # the heap in use, garbage included
    "committed",  # the heap that the runtime has taken from the kernel
    "ceiling",  # the most that the heap may grow to
    "live",  # what the last collection left in the old generation
    "survivors",  # what it left in the young generation
    "old",  # what the old generation holds now, garbage included
    "goal",  # the size of the heap at which the next collection ends
    "growth",  # the percentage by which that goal exceeds the live data
    "non_heap",
    "buffers",  # which are outside the heap too
    "total",  # the committed heap and everything outside it
    "pauses",  # a counter of the seconds for which collections stopped the program
]


class HeapMetric(NamedTuple):
    """A metric, and which of its series are added up to give one process's figure."""

    name: str
    only: Mapping[str, str] = {}  # a regular expression that each of these labels must match
    without: Mapping[str, str] = {}  # and one that it must not match


class ClientLibrary(NamedTuple):
    """The metrics of one client library. Its `used` metric tells it from the other libraries."""

    name: str
    runtime: RuntimeName
    metrics: Mapping[Figure, HeapMetric]
    parts: tuple[str, ...] = ()  # the labels that split a figure, such as into memory pools

    @property
    def live_metric(self) -> str:
        """The name of the metric from which the live data is worked out."""
        metrics = self.metrics
        return (metrics.get("live") or metrics.get("goal") or metrics["used"]).name


# Sidecars are often written for these runtimes, so a pod's metrics may well not be its app's.
COMMON_IN_SIDECARS: frozenset[RuntimeName] = frozenset({"go"})

_YOUNG = "(?i).*(eden|survivor|young|nursery).*"
_SURVIVOR = "(?i).*survivor.*"
_OLD = "(?i).*(old|tenured).*|ZHeap|Shenandoah"
# Both generations of ZGC and of Shenandoah give the whole heap as their maximum.
_SHARES_ITS_MAXIMUM = "(ZGC|Shenandoah) Young.*"
_CONCURRENT = ".* Cycles"  # these run beside the program, and their pauses are counted apart

_HEAP, _NON_HEAP = {"area": "heap"}, {"area": "nonheap"}
_OTEL_HEAP, _OTEL_POOL = {"jvm_memory_type": "heap"}, "jvm_memory_pool_name"
_OTEL_AFTER_GC = "jvm_memory_used_after_last_gc_bytes"
_AFTER_GC = "jvm_memory_pool_collection_used_bytes"
_CLIENT_JAVA: dict[Figure, HeapMetric] = {
    "live": HeapMetric(_AFTER_GC, without={"pool": _YOUNG}),
    "survivors": HeapMetric(_AFTER_GC, {"pool": _YOUNG}),
    "buffers": HeapMetric("jvm_buffer_pool_used_bytes", {"pool": "direct"}),
    "pauses": HeapMetric("jvm_gc_collection_seconds_sum", without={"gc": _CONCURRENT}),
}

LIBRARIES = (
    ClientLibrary(
        "Micrometer",
        "jvm",
        {
            "used": HeapMetric("jvm_memory_used_bytes", _HEAP | {"id": ".+"}),
            "committed": HeapMetric("jvm_memory_committed_bytes", _HEAP),
            "ceiling": HeapMetric("jvm_memory_max_bytes", _HEAP, {"id": _SHARES_ITS_MAXIMUM}),
            "live": HeapMetric("jvm_gc_live_data_size_bytes"),
            "survivors": HeapMetric("jvm_memory_used_bytes", {"id": _SURVIVOR}),
            "old": HeapMetric("jvm_memory_used_bytes", {"id": _OLD}),
            "non_heap": HeapMetric("jvm_memory_committed_bytes", _NON_HEAP),
            "buffers": HeapMetric("jvm_buffer_memory_used_bytes", {"id": "direct"}),
            "pauses": HeapMetric("jvm_gc_pause_seconds_sum"),
        },
        ("id", "gc", "action", "cause"),
    ),
    ClientLibrary(
        "client_java 1.x",
        "jvm",
        {
            "used": HeapMetric("jvm_memory_used_bytes", _HEAP, {"id": ".+"}),
            "committed": HeapMetric("jvm_memory_committed_bytes", _HEAP),
            "ceiling": HeapMetric("jvm_memory_max_bytes", _HEAP),
            "old": HeapMetric("jvm_memory_pool_used_bytes", {"pool": _OLD}),
            "non_heap": HeapMetric("jvm_memory_committed_bytes", _NON_HEAP),
            **_CLIENT_JAVA,
        },
        ("pool", "gc"),
    ),
    ClientLibrary(
        "client_java 0.x",
        "jvm",
        {
            "used": HeapMetric("jvm_memory_bytes_used", _HEAP),
            "committed": HeapMetric("jvm_memory_bytes_committed", _HEAP),
            "ceiling": HeapMetric("jvm_memory_bytes_max", _HEAP),
            "old": HeapMetric("jvm_memory_pool_bytes_used", {"pool": _OLD}),
            "non_heap": HeapMetric("jvm_memory_bytes_committed", _NON_HEAP),
            **_CLIENT_JAVA,
        },
        ("pool", "gc"),
    ),
    ClientLibrary(
        "OpenTelemetry",
        "jvm",
        {
            "used": HeapMetric("jvm_memory_used_bytes", _OTEL_HEAP),
            "committed": HeapMetric("jvm_memory_committed_bytes", _OTEL_HEAP),
            "ceiling": HeapMetric(
                "jvm_memory_limit_bytes", _OTEL_HEAP, {_OTEL_POOL: _SHARES_ITS_MAXIMUM}
            ),
            "live": HeapMetric(_OTEL_AFTER_GC, _OTEL_HEAP, {_OTEL_POOL: _YOUNG}),
            "survivors": HeapMetric(_OTEL_AFTER_GC, {_OTEL_POOL: _YOUNG}),
            "old": HeapMetric("jvm_memory_used_bytes", {_OTEL_POOL: _OLD}),
            "non_heap": HeapMetric("jvm_memory_committed_bytes", {"jvm_memory_type": "non_heap"}),
            "buffers": HeapMetric(
                "jvm_buffer_memory_used_bytes", {"jvm_buffer_pool_name": "direct"}
            ),
            "pauses": HeapMetric(
                "jvm_gc_duration_seconds_sum", without={"jvm_gc_name": _CONCURRENT}
            ),
        },
        (_OTEL_POOL, "jvm_gc_name", "jvm_gc_action", "jvm_gc_cause"),
    ),
    ClientLibrary(
        "client_golang",
        "go",
        {
            "used": HeapMetric("go_memstats_heap_inuse_bytes"),
            "committed": HeapMetric("go_memstats_heap_sys_bytes"),
            "ceiling": HeapMetric("go_gc_gomemlimit_bytes"),
            "goal": HeapMetric("go_memstats_next_gc_bytes"),
            "growth": HeapMetric("go_gc_gogc_percent"),
            "total": HeapMetric("go_memstats_sys_bytes"),
            "pauses": HeapMetric("go_gc_duration_seconds_sum"),
        },
    ),
    ClientLibrary(
        "prom-client",
        "node",
        {
            "used": HeapMetric("nodejs_heap_size_used_bytes"),
            "committed": HeapMetric("nodejs_heap_size_total_bytes"),
            "buffers": HeapMetric("nodejs_external_memory_bytes"),
            "pauses": HeapMetric("nodejs_gc_duration_seconds_sum"),
        },
        ("kind",),
    ),
)
