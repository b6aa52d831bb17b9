"""Start-up and throttling: what a request does not cover, whatever the strategy."""

from collections.abc import Iterator

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import describe
from trimtab.base.times import HOUR
from trimtab.sizing.model import Usage
from trimtab.usage.profile import Profile

AT_LIMIT = 0.95  # of a CPU limit; use this near to it is taken to be held back
_NOTABLE_STARTUP_RATIO = 2
_NOTABLE_STARTUP_CORES = 0.1
_NOTABLE_THROTTLING = 0.05
_PERIOD = 100  # milliseconds, the kubelet's default


def startup_cores(profile: Profile) -> float | None:
    """The peak that nine starts in ten stay within."""
    peaks = np.sort(profile.startup.peaks)
    return round(float(peaks[len(peaks) * 9 // 10]), 6) if len(peaks) else None


def throttled_share(profile: Profile, observed: int) -> float | None:
    """Of the time, for the most throttled pod. None where the store shows no throttling."""
    hours, periods, throttled = profile.throttling
    if not len(hours) or not observed:
        return None
    # A shorter period than the default shows as more of them than an hour holds.
    time = throttled * np.minimum(_PERIOD, HOUR / np.maximum(periods, 1))
    return round(min(1.0, float(time.sum()) / observed), 4)


def observations(usage: Usage, steady_cores: float | None, *, batch: bool) -> Iterator[Note]:
    startup = usage.cpu_startup
    if not batch and startup and steady_cores is not None:
        notable = max(_NOTABLE_STARTUP_RATIO * steady_cores, _NOTABLE_STARTUP_CORES)
        if startup > notable:
            yield Note(
                "startup",
                f"It starts at {describe('cpu', startup)} CPU and then needs "
                f"{describe('cpu', steady_cores)}; a CPU limit must allow for the start.",
            )
    if usage.cpu_throttled and usage.cpu_throttled >= _NOTABLE_THROTTLING:
        yield Note(
            "throttled",
            f"Its CPU limit throttled it for {usage.cpu_throttled:.0%} of the time; "
            "a higher request does not cure that, a higher limit does.",
        )
