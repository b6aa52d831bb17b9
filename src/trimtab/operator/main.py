"""The process. Its own event loop runs only the Lease, the watches and the endpoints."""

import asyncio
import signal
import threading
from contextlib import suppress

from trimtab.cluster.client.api import Client
from trimtab.operator import controllers as duties
from trimtab.operator import rebalancing, recording, relieving, statuses
from trimtab.operator.announcing import Announcer
from trimtab.operator.automation import controller as automating
from trimtab.operator.controllers import Duty, until
from trimtab.operator.endpoints import serving
from trimtab.operator.logs import log, relay_libraries
from trimtab.operator.options import OperatorOptions
from trimtab.operator.settings import Configuration
from trimtab.operator.sizing import controller as sizing
from trimtab.operator.state import State

DUTIES = (
    Duty("recording", recording.record, leader_only=False),
    Duty("sizing", sizing.size),
    Duty("statuses", statuses.report),
    Duty("rebalance", rebalancing.rebalance),
    Duty("pressure", relieving.relieve),
    Duty("automation", automating.automate),
)
_STOPPING_SECONDS = 5


def operate(options: OperatorOptions) -> None:
    """Until SIGTERM or SIGINT."""
    relay_libraries()
    asyncio.run(_operate(Configuration(options)))


async def _operate(configuration: Configuration) -> None:
    access = configuration.access()
    # Apart, so that no list can leave the Lease waiting for a connection.
    async with Client(access) as watcher, Client(access) as contender:
        state = State(configuration, watcher, contender)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, setattr, state, "stopping", True)
        threads: list[threading.Thread] = []
        async with serving(
            configuration.options.listen,
            state.metrics.registry,
            is_alive=lambda: all(each.is_alive() for each in threads),
            is_ready=lambda: state.synced,
        ) as port:
            log("started", f"listening on port {port}", port=port, identity=configuration.identity)
            threads += (duties.start(duty, state) for duty in DUTIES)
            jobs = _contend(state), _announce(state), state.run()
            await _until_stopped(state, [asyncio.create_task(each) for each in jobs], threads)
    log("stopped", "stopped")


async def _until_stopped(
    state: State, tasks: list[asyncio.Task[None]], threads: list[threading.Thread]
) -> None:
    """The Lease is given up once the duties have stopped, or have had their time."""
    await until(lambda: state.stopping or any(each.done() for each in tasks))
    state.stopping = True
    with suppress(TimeoutError):
        async with asyncio.timeout(_STOPPING_SECONDS):
            await until(lambda: not any(each.is_alive() for each in threads))
    for each in tasks:
        each.cancel()  # only once, or giving up the Lease would be cancelled too
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result


async def _contend(state: State) -> None:
    """One that cannot see the cluster would keep the Lease from one that can."""
    await until(lambda: state.synced)
    await state.leadership.run()


async def _announce(state: State) -> None:
    metrics, leadership = state.metrics, state.leadership
    metrics.leader.set_function(lambda: leadership.is_leader)
    metrics.fresh.set_function(lambda: state.fresh)
    metrics.history_loaded.set_function(lambda: state.history_loaded)
    term, announcer = None, Announcer()
    while True:
        if term and not term.seconds_left:
            term = None
            log("standing-by", "lost the Lease", "warning")
        if not term and leadership.is_leader:
            term = leadership.fence
            log("leading", "took the Lease")
        if not term:
            metrics.step_down()
        announcer.watches(state)
        announcer.trouble("lease", leadership.problem)
        await asyncio.sleep(duties.POLL_SECONDS)
