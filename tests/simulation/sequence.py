"""Runs one seed's sequence of random events, and checks the invariants after each."""

import asyncio
import random
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field

from tests.simulation.api_server import resources_of
from tests.simulation.clock import START_SECONDS, TICK_SECONDS, SimulatedLoop
from tests.simulation.cluster import SimulatedCluster
from tests.simulation.events import RandomEvents, random_apps
from tests.simulation.invariants import Fault, Invariants
from tests.simulation.processes import Processes

_EVENTS = 10
_SECONDS_TO_REACT = 90  # that trimtab gets after each event, and after each of its own restarts
_QUIET_MINUTES = (0, 0, 0, 16, 16, 45, 180)  # that may pass before an event


@dataclass
class SequenceResult:
    seed: int
    log: list[str] = field(default_factory=list)  # the events, and what trimtab did to pods
    counts: Counter = field(default_factory=Counter)
    faults: list[Fault] = field(default_factory=list)

    def __str__(self):
        found = (f"BROKEN {each.invariant}: {each.detail}" for each in self.faults)
        again = f"Run it again with `python -m tests.simulation --seed {self.seed}`."
        return "\n".join([f"Seed {self.seed}:", *self.log, *found, again])


def run_sequence(seed, kinds=()):
    """Runs a sequence up to its end or its first fault. A seed always gives the same result.

    `kinds` names the methods of RandomEvents to draw from. Without it, the seed chooses them.
    """
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner, runner.get_loop().as_system_clock():
        sequence = _Sequence(seed, kinds)
        with sequence.processes.connected():
            runner.run(sequence.run())
    return sequence.result


class _Sequence:
    def __init__(self, seed, kinds):
        self._rng = random.Random(seed)
        self._cluster = SimulatedCluster(list(random_apps(self._rng)), self._rng)
        self._invariants = Invariants(self._cluster)
        self._cluster.api.after_write.append(self._log_write)
        self.processes = Processes(self._cluster)  # last, since a crash interrupts the callbacks
        self._events = RandomEvents(self._rng, self._cluster, self.processes, kinds)
        self.result = SequenceResult(seed, faults=self._invariants.faults)

    async def run(self):
        for app in self._cluster.apps.values():
            self._log(str(app))
        await self._cluster.tick()
        self.processes.install()
        await self._step(await self._events.edit_policy())
        while self.result.counts["events"] < _EVENTS and not self.result.faults:
            if minutes := self._rng.choice(_QUIET_MINUTES):
                asyncio.get_running_loop().skip(minutes * 60)
                await self._run_for(2 * TICK_SECONDS)
            self.result.counts["events"] += 1
            await self._step(await self._events.next())

    async def _step(self, event):
        self._log(event)
        self._invariants.check_ceilings()
        await self._run_for(_SECONDS_TO_REACT)
        while (rest := self.processes.started + _SECONDS_TO_REACT - time.time()) > 0:
            await self._run_for(rest)
        self._invariants.check_ceilings()
        for app in self._cluster.apps.values():
            if why := self._events.why_stopped(app):
                self.result.counts["stops checked"] += 1
                self._invariants.check_given_back(app, why)
        for error in self.processes.errors:
            self.result.faults.append(Fault("error", "".join(traceback.format_exception(error))))

    async def _run_for(self, seconds):
        """Lets time pass. The cluster moves between trimtab's polls, and never at the same time."""
        end = time.time() + seconds
        while time.time() < end:
            await self._cluster.tick()
            await asyncio.sleep(1)  # to the next tick
            for _ in range(3):
                await asyncio.sleep(0.1)

    def _log_write(self, client, action, old, new):
        if action in ("resize", "eviction"):
            program = client.access.context.split()[0]
            self.result.counts[f"{action}s by {program}"] += 1
            size = f" to {resources_of(new)}" if new else f" from {old['spec']['nodeName']}"
            self._log(f"    {program}: {action} of {old['metadata']['name']}{size}")

    def _log(self, line):
        minutes, seconds = divmod(int(time.time()) - START_SECONDS, 60)
        self.result.log.append(f"{minutes // 60:3}:{minutes % 60:02}:{seconds:02} {line}")
