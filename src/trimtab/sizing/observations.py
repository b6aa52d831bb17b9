"""Notes the CPU problems that no request solves."""

from collections.abc import Iterator

from trimtab.base.notes import Note
from trimtab.base.resources import describe
from trimtab.sizing.model import Usage

_NOTABLE_STARTUP_RATIO = 2
_NOTABLE_STARTUP_CORES = 0.1
_NOTABLE_THROTTLING = 0.05


def observations(usage: Usage, steady_cores: float | None, *, batch: bool) -> Iterator[Note]:
    """Yields notes on CPU problems that no request solves: a start-up spike, and throttling."""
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
        seen = f"Its CPU limit throttled it for {usage.cpu_throttled:.0%} of the time"
        advice = "a higher request does not cure that, a higher limit does"
        yield Note("throttled", f"{seen}; {advice}.")
