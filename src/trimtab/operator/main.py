"""Runs the operator's process. The main event loop has only the Lease, informers and endpoints."""

import asyncio
import signal
import threading
from contextlib import suppress

from trimtab.cluster.client.api import Client
from trimtab.operator import controllers, features, recording, statuses
from trimtab.operator.automation import controller as automation
from trimtab.operator.controllers import ControlLoop, wait_until
from trimtab.operator.endpoints import serving
from trimtab.operator.logs import ChangeLogger, log, relay_libraries
from trimtab.operator.options import OperatorOptions
from trimtab.operator.sizing import controller as sizing
from trimtab.operator.state import OperatorSettings, OperatorState

CONTROLLERS = (
    ControlLoop("recording", recording.record, leader_only=False),
    ControlLoop("sizing", sizing.size),
    ControlLoop("statuses", statuses.report),
    ControlLoop("rebalance", features.rebalance),
    ControlLoop("pressure", features.relieve_pressure),
    ControlLoop("automation", automation.automate),
)
_STOPPING_SECONDS = 5


def operate(options: OperatorOptions) -> None:
    """Runs the operator until SIGTERM or SIGINT."""
    relay_libraries()
    asyncio.run(_operate(OperatorSettings(options)))


async def _operate(configuration: OperatorSettings) -> None:
    access = configuration.access()
    # The Lease has a client of its own, so that it never waits for a connection behind a list.
    async with Client(access) as watch_client, Client(access) as lease_client:
        state = OperatorState(configuration, watch_client, lease_client)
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
            threads += (controllers.start(each, state) for each in CONTROLLERS)
            jobs = _run_leader_election(state), _log_changes(state), state.run()
            await _until_stopped(state, [asyncio.create_task(each) for each in jobs], threads)
    log("stopped", "stopped")


async def _until_stopped(
    state: OperatorState, tasks: list[asyncio.Task[None]], threads: list[threading.Thread]
) -> None:
    """Waits for a signal or a failure, gives the controllers time to stop, and frees the Lease."""
    await wait_until(lambda: state.stopping or any(each.done() for each in tasks))
    state.stopping = True
    with suppress(TimeoutError):
        async with asyncio.timeout(_STOPPING_SECONDS):
            await wait_until(lambda: not any(each.is_alive() for each in threads))
    for each in tasks:
        each.cancel()  # only once, or giving up the Lease would be cancelled too
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result


async def _run_leader_election(state: OperatorState) -> None:
    """Joins leader election once the informers have synced, so only a ready replica leads."""
    await wait_until(lambda: state.synced)
    await state.leadership.run()


async def _log_changes(state: OperatorState) -> None:
    metrics, leadership = state.metrics, state.leadership
    metrics.leader.set_function(lambda: leadership.is_leader)
    metrics.fresh.set_function(lambda: state.fresh)
    metrics.history_loaded.set_function(lambda: state.history_loaded)
    term, changes = None, ChangeLogger()
    while True:
        if term and not term.seconds_left:
            term = None
            log("standing-by", "lost the Lease", "warning")
        if not term and leadership.is_leader:
            term = leadership.fence
            log("leading", "took the Lease")
        if not term:
            metrics.step_down()
        changes.watches(state)
        changes.problem("lease", leadership.problem)
        await asyncio.sleep(controllers.POLL_SECONDS)
