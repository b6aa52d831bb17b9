"""What the webhook's /metrics shows."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from trimtab.base.times import SECOND
from trimtab.operator.webhook.cache import Memory
from trimtab.operator.webhook.certificate import Keeper

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.25, 1)


class Metrics:
    def __init__(self, memory: Memory, keeper: Keeper) -> None:
        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"trimtab_webhook_{name}", meaning, registry=registry)

        def expiry() -> float:
            return pair.expires / SECOND if (pair := keeper.shown()) else 0

        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        gauge("watches_fresh", "1 while it may size pods.").set_function(lambda: memory.fresh)
        gauge("workloads", "Automated ones.").set_function(lambda: len(memory.recommendations))
        gauge("certificate_expiry_timestamp_seconds", "Of the one shown.").set_function(expiry)
        self._answers = Counter(
            "trimtab_webhook_admissions", "Without dry runs.", ["result"], registry=registry
        )
        self._seconds = Histogram(
            "trimtab_webhook_admission_seconds", "To answer.", buckets=_BUCKETS, registry=registry
        )

    def answered(self, result: str, seconds: float) -> None:
        self._answers.labels(result).inc()
        self._seconds.observe(seconds)
