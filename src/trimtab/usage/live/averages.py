"""Smooths readings with moving averages, weighted by when each was measured, not when polled."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from trimtab.base.times import SECOND, to_datetime
from trimtab.usage.live.model import EXPIRY, LiveUsage, Reading

KEPT, STEP = 0.9, 5 * SECOND  # after each STEP, the old average keeps this weight

Key = TypeVar("Key", bound=Hashable)


def _smoothed(average: Reading | None, reading: Reading) -> Reading:
    """Adds a reading to an average. A resource that the reading lacks becomes unknown."""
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
    """Moving averages of nodes' or pods' usage. It is immutable, so any thread may read it."""

    def __init__(self, entries: Mapping[Key, tuple[str, Reading]] | None = None) -> None:
        self._entries = entries or {}  # each with its UID

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def updated(
        self, objects: Mapping[Key, tuple[str, int]], readings: Mapping[Key, Reading]
    ) -> "Averages[Key]":
        """Returns new Averages with the readings added, for only the keys of `objects`.

        `objects` has UIDs and creation times. An object with no reading keeps its old average.
        """
        entries = {}
        for key, (uid, created) in objects.items():
            known = self._entries.get(key)
            average = known[1] if known and known[0] == uid else None
            # A reading from before its creation belongs to an earlier object of the same name.
            if (reading := readings.get(key)) and reading.time >= created:
                average = _smoothed(average, reading)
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
