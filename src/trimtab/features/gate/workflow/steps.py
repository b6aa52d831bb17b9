"""Runs `gate start` and `gate gather`. Run as a module, this is the sampler between the two."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from trimtab.base.errors import InputError, SourceError, TrimtabError
from trimtab.base.notes import Note
from trimtab.base.times import MINUTE, SECOND
from trimtab.features.gate.logic.verdict import with_file_notes
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.readers.files import ConstraintsFile
from trimtab.features.gate.workflow.measurement import LAST_ROUND_SECONDS, Measurement
from trimtab.features.gate.workflow.review import GateReview
from trimtab.features.gate.workflow.state import VERSION, GateState, StateFolder, Status

_POLL_SECONDS = 0.1
_GATHER_SECONDS = 2 * LAST_ROUND_SECONDS
_LAST_SAVE_SECONDS = 20
_CUT_SHORT = {
    "sampling": "the sampler was killed, hung or had a full disk, so the end of the run is "
    "missing; if your CI ends background processes between steps, use `trimtab gate run`",
    "expired": "sampling ended before the run did; start the gate with a longer --max-duration",
}


def start(options: GateOptions, warn: Callable[[str], None]) -> GateSummary:
    """Starts the sampler process, waits until it is sampling, and returns its first summary."""
    path = options.state
    folder = StateFolder(path)
    lock = folder.claim()
    try:
        order = json.dumps({"options": options.given, "folder": str(path.absolute()), "lock": lock})
        replaced = folder.has_state()
        # It shares no stream with us: a CI step lasts until its output is closed.
        sampler = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
        assert sampler.stdin and sampler.stdout
        with sampler.stdin:
            sampler.stdin.write(order.encode())
        with sampler.stdout:
            reply = sampler.stdout.readline()
        status, message = json.loads(reply) if reply else ("", "the sampler ended as it started")
        if status != "started":
            sampler.wait()
            raise (InputError if status == "wrong" else SourceError)(message)
    except BaseException:
        folder.remove()  # so that a later `gather` cannot pass on an earlier run's figures
        raise
    finally:
        os.close(lock)
    if replaced:
        warn(f"replaced an earlier gate in {path} that was never gathered")
    return folder.read().measured


def stop(folder: StateFolder) -> GateState:
    """Ends the sampler, and returns the state that it left."""
    folder.ask_to_stop()
    deadline = time.monotonic() + _GATHER_SECONDS
    while folder.has_sampler() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return folder.read()


def gather(state: GateState, review: GateReview) -> GateSummary:
    """Judges the run of a sampler that has ended."""
    constraints = None if state.measured.verdict == "skipped" else review.constraints
    budgets = constraints.budgets(state.measured.node_count) if constraints else state.budgets
    measured = with_file_notes(state.measured, constraints.notes) if constraints else state.measured
    if state.status != "done":
        cut_short = Note("cut-short", _CUT_SHORT[state.status])
        measured = structs.replace(measured, gaps=(cut_short, *measured.gaps))
    return review.judge(measured, budgets, within_requests=state.within_requests)


def _sample(options: GateOptions, folder: StateFolder, lock: int) -> None:
    path = options.constraints
    lifetime = options.max_duration / SECOND
    with Measurement(options, ConstraintsFile(path) if path else None) as measurement:

        def save(status: Status, measured: GateSummary) -> None:
            if folder.belongs_to(lock):
                budgets = dict(measurement.budgets)
                folder.write(GateState(VERSION, status, budgets, measured, options.within_requests))

        def save_last(status: Status, measured: GateSummary) -> None:
            for _ in range(_LAST_SAVE_SECONDS):  # the disk may be full for a moment
                with suppress(SourceError):
                    return save(status, measured)
                time.sleep(1)

        save("done" if options.skipped else "sampling", measurement.so_far())
        _reply("started", "")
        if options.skipped:
            return
        began = saved = time.monotonic()
        while folder.should_keep_sampling(lock):
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - began > lifetime:
                return save_last("expired", measurement.so_far())
            if time.monotonic() - saved > min(options.period, MINUTE) / SECOND:
                with suppress(SourceError):  # the readings are in memory, for the next attempt
                    save("sampling", measurement.so_far())
                saved = time.monotonic()
        save_last("done", measurement.finish())


def _reply(status: str, message: str) -> None:
    print(json.dumps([status, message]), flush=True)


if __name__ == "__main__":
    order = json.load(sys.stdin)
    try:
        _sample(GateOptions(order["options"]), StateFolder(Path(order["folder"])), order["lock"])
    except TrimtabError as error:
        _reply("wrong" if isinstance(error, InputError) else "failed", str(error))
    except Exception as error:  # noqa: BLE001 (it has no stderr)
        _reply("failed", f"the sampler failed: {error!r}")
