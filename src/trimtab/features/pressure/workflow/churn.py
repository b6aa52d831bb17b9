"""Which pods have lately left each node, whoever deleted them."""

from collections.abc import Collection

from trimtab.base.notes import Note
from trimtab.features.pressure.logic.departures import (
    CLEAN_UP,
    Departure,
    between,
    from_stops,
    not_shown,
)
from trimtab.features.pressure.model import NodeDisk, Stop
from trimtab.features.pressure.readers import read_stops
from trimtab.usage.live.sampler import Sampler

_NO_EVENTS = Note(
    "no-events",
    "You may not list events, so it cannot wait for a pod that went just before it ran.",
)


class Churn:
    """Readings tell what left while it ran, and the kubelets' Events what left just before."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._last: dict[str, tuple[NodeDisk, list[Departure]]] = {}
        self._start = 0
        self._stops: list[Stop] | None = None

    def observe(self, node: NodeDisk) -> None:
        now = self._sampler.now()
        self._start = self._start or now
        before, known = self._last.get(node.name, (node, []))
        self._last[node.name] = node, not_shown([*known, *between(before, node, now)], node)

    def keep(self, names: Collection[str]) -> None:
        self._last = {name: self._last[name] for name in self._last.keys() & names}

    async def on(self, node: str) -> tuple[list[Departure], list[Note]]:
        seen = self._last[node][1]
        if self._sampler.now() > self._start + 2 * CLEAN_UP:
            return seen, []
        if self._stops is None:
            self._stops = await read_stops(self._sampler.client)
        if self._stops is None:
            return seen, [_NO_EVENTS]
        # None from after the start, or a busy node would be waited on for ever.
        here = (each for each in self._stops if each.node == node and each.time <= self._start)
        return [*from_stops(here), *seen], []
