"""Declares the options of `record`."""

from trimtab.base.options import Option
from trimtab.base.times import HOUR, MINUTE
from trimtab.base.values import MEMORY, POSITIVE_DURATION
from trimtab.usage.live.options import LiveOptions
from trimtab.usage.sources.options import CacheOptions

_INTERVAL = POSITIVE_DURATION.where(
    lambda time: time <= MINUTE, "a longer one than 1m misses peaks; give a shorter one"
)
_RETENTION = POSITIVE_DURATION.where(
    lambda time: time >= HOUR, "it must be at least 1h; `m` is minutes, so write a month as 30d"
)
_SIZE = MEMORY.where(lambda size: 2**24 <= size < 2**60, "give a size from 16Mi up, such as 2Gi")


class RecordOptions(LiveOptions, title="Recording"):
    interval = Option(_INTERVAL, "The time between samples, up to 1m.", "30s")
    duration = Option(POSITIVE_DURATION, "Stop after this long. Default: when interrupted.")
    retention = Option(_RETENTION, "Delete older samples. Default: as last set, at first 30d.")
    max_size = Option(_SIZE, "Delete the oldest beyond this. Default: as last set, at first 2Gi.")
    data_dir = CacheOptions.data_dir.variant(CacheOptions.data_dir.help)
