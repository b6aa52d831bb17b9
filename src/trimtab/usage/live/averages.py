"""Exponentially weighted averages that depend on the readings' times, and not on the polls'."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from trimtab.base.times import SECOND, to_datetime
from trimtab.usage.live.model import EXPIRY, LiveUsage, Reading

KEPT, STEP = 0.9, 5 * SECOND  # the share of the old average that is left after each step

Key = TypeVar("Key", bound=Hashable)


def folded(average: Reading | None, reading: Reading) -> Reading:
    """A resource that `reading` lacks becomes unknown, and starts afresh with its next figure."""
    if average is None or abs(reading.time - average.time) > EXPIRY:
        return reading
    if reading.time <= average.time:
        return average
    kept: float = KEPT ** ((reading.time - average.time) / STEP)

    def mixed(old: float | None, new: float | None) -> float | None:
        return new if old is None or new is None else kept * old + (1 - kept) * new

    return Reading(
        reading.time, mixed(average.cpu, reading.cpu), mixed(average.memory, reading.memory)
    )


class Averages(Generic[Key]):
    """Of a changing set of nodes or pods. It never changes, so any thread may read it."""

    def __init__(self, entries: Mapping[Key, tuple[str, Reading]] | None = None) -> None:
        self._entries = entries or {}  # each with its UID

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def updated(
        self, members: Mapping[Key, tuple[str, int]], readings: Mapping[Key, Reading]
    ) -> "Averages[Key]":
        """Folds in the readings, and keeps only `members`, each with its UID and creation time.

        A member without a reading keeps its average, which goes stale.
        """
        entries = {}
        for key, (uid, created) in members.items():
            known = self._entries.get(key)
            average = known[1] if known and known[0] == uid else None
            # Metrics go by name, so one from before its creation is its namesake's.
            if (reading := readings.get(key)) and reading.time >= created:
                average = folded(average, reading)
            if average:
                entries[key] = (uid, average)
        return Averages(entries)

    def usage(self, key: Key, now: int) -> LiveUsage | None:
        if key not in self._entries:
            return None
        _, average = self._entries[key]
        time = to_datetime(average.time)
        if abs(now - average.time) > EXPIRY:
            return LiveUsage(None, None, time, stale=True)
        cpu = None if average.cpu is None else round(average.cpu, 6)
        memory = None if average.memory is None else round(average.memory)
        return LiveUsage(cpu, memory, time, stale=False)
