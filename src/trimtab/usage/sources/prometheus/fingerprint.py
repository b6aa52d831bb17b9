"""Tells from a Prometheus' own /metrics whether its old samples can have changed.

A Prometheus takes no sample older than its head block. So old samples can appear only with another
process, a new block, the out-of-order window or `remote_read`, and its metrics show each of these.
Other backends, which can be partly down, have no fingerprint.
"""

import asyncio
import re
from collections import Counter
from typing import NamedTuple

from trimtab.base.times import HOUR
from trimtab.usage.cache.database import identity_of
from trimtab.usage.cache.verified import TsdbFingerprint
from trimtab.usage.sources.prometheus.client import Backend

_HEAD_START, _HEAD_END = "prometheus_tsdb_head_min_time", "prometheus_tsdb_head_max_time"
_IDENTIFYING = (
    *("prometheus_build_info", "process_start_time_seconds"),
    *("prometheus_tsdb_blocks_loaded", "prometheus_tsdb_storage_blocks_bytes"),
    "prometheus_tsdb_compactions_total",
)
# Versions that lack this metric take no samples out of order.
_OUT_OF_ORDER = "prometheus_tsdb_head_out_of_order_samples_appended_total"
# In Prometheus 2 and 3. It is exported from the moment that `remote_read` is configured.
_REMOTE_READS = (
    "prometheus_remote_storage_remote_read_queries",
    "prometheus_remote_read_client_queries",
)
_REQUESTS = "prometheus_http_requests_total"
_NAMES = (*_IDENTIFYING, _HEAD_START, _HEAD_END, _OUT_OF_ORDER, *_REMOTE_READS, _REQUESTS)
_SAMPLE = re.compile(rf"\n({'|'.join(_NAMES)})(\{{.*\}})? (-?\d+(?:\.\d+)?(?:e\+\d\d)?)(?=\n)")
_ROUTE = re.compile(r'handler="[^"]*/api/v1/(series|query)"')


class _SelfReport(NamedTuple):
    fingerprint: TsdbFingerprint
    served: Counter[str]  # how many requests the process has answered, by route


def _parse(text: str) -> _SelfReport | None:
    """Reads /metrics. Returns None unless it is that of a Prometheus with only its own TSDB."""
    totals: dict[str, float] = {}
    served: Counter[str] = Counter()
    for name, labels, value in _SAMPLE.findall(text):
        totals[name] = totals.get(name, 0) + float(value)
        if name == _REQUESTS and (route := _ROUTE.search(labels)):
            served[route[1]] += int(float(value))
    if (
        not totals.keys() >= {*_IDENTIFYING, _HEAD_START, _HEAD_END}
        or totals.keys() & _REMOTE_READS
    ):
        return None
    digest = identity_of(*map(totals.get, (*_IDENTIFYING, _OUT_OF_ORDER)))
    # A young head also takes samples from before its first, up to an hour before its last.
    until = int(min(totals[_HEAD_START], totals[_HEAD_END] - HOUR))
    return _SelfReport(TsdbFingerprint(digest, until), served)


class FingerprintReader:
    """Takes the backend's fingerprint for one scan."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = asyncio.Lock()
        self._first: _SelfReport | None = None
        self._answered_before: Counter[str] | None = None

    async def at_start(self) -> TsdbFingerprint | None:
        """Returns the fingerprint from before any history was read, if the backend has one."""
        async with self._lock:
            if self._answered_before is None:
                self._first = _parse(await self._backend.own_metrics())
                self._answered_before = self._backend.answered.copy()
        return self._first.fingerprint if self._first else None

    async def is_confirmed(self) -> bool:
        """Whether the fingerprint still holds, and its process has answered all our queries.

        Behind a load balancer or a caching proxy, some of the answers came from elsewhere.
        """
        if not (first := self._first):
            return False
        answered = self._backend.answered - (self._answered_before or Counter())
        latest = _parse(await self._backend.own_metrics())
        if latest and latest.fingerprint.digest == first.fingerprint.digest:
            served = latest.served - first.served
            return all(served[route] >= answered[route] for route in ("series", "query"))
        return False
