"""Runs `helm` with no plugins, and with limits on its time, memory and output."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from trimtab.base.errors import InputError, SourceError, TrimtabError

_MIB = 2**20
_WATCH_SECONDS = 0.05


class HelmError(TrimtabError):
    """A chart cannot be found or rendered. The message is safe to show, and the run goes on."""


class HelmLimitError(HelmError):
    """Helm was stopped because it took too much time or memory, or wrote too much."""


class ProcessLimits(NamedTuple):
    """Holds the most that one run of Helm may use."""

    cpu_seconds: int
    seconds: float
    memory_mib: int
    output_mib: int


class HelmOutput(NamedTuple):
    """Holds what Helm printed. Both texts can quote secret values."""

    succeeded: bool
    stdout: str
    stderr: str


def isolated_environment(scratch: Path) -> dict[str, str]:
    """Returns an environment in which Helm finds no cluster, credentials or plugins."""
    # A version manager's shim, such as asdf's, needs these to find the real program.
    kept = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    homes = ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "DOCKER_CONFIG", "KUBECONFIG")
    return kept | dict.fromkeys(homes, str(scratch / "absent")) | {"GOMAXPROCS": "2"}


def run_helm(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    limits: ProcessLimits,
    open_files: Sequence[int] = (),
) -> HelmOutput:
    """Runs Helm to its end. Raises HelmLimitError if it passes a limit."""
    if not (program := shutil.which("helm")):
        raise InputError(
            "a Helm release must be rendered, but `helm` is not on the PATH; install Helm 3 or 4 "
            "(https://helm.sh/docs/intro/install/), and run this again"
        )
    # The kernel keeps these limits even if trimtab is killed. A file's size is in 512-byte blocks.
    script = (
        f"ulimit -c 0; ulimit -t {limits.cpu_seconds}; ulimit -d {limits.memory_mib * 4096}; "
        f'ulimit -f {limits.output_mib * 2048 + 1}; exec "$@"'
    )
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            ["/bin/sh", "-c", script, "sh", program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**environment, "HELM_NO_PLUGINS": "1", "HELM_PLUGINS": os.devnull + "-plugins"},
            pass_fds=open_files,
        )
        passed = _wait(process, limits)
        stdout.seek(0)
        stderr.seek(0)
        output, errors = stdout.read(), stderr.read(_MIB).decode(errors="replace")
    if process.returncode in (126, 127):
        raise SourceError(f"cannot run {program}; check that `helm version` works")
    if len(output) > limits.output_mib * _MIB:
        passed = f"{limits.output_mib} MiB of output"
    elif process.returncode == 2 and ("out of memory" in errors or "stack overflow" in errors):
        passed = f"{limits.memory_mib} MiB of memory"
    elif not passed and process.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        passed = f"{limits.cpu_seconds} s of CPU"
    if passed:
        raise HelmLimitError(f"helm was stopped at its limit of {passed}")
    return HelmOutput(process.returncode == 0, output.decode(errors="replace"), errors)


def _wait(process: subprocess.Popen[bytes], limits: ProcessLimits) -> str | None:
    """Waits for a process, and kills it if it passes a limit. Returns that limit, in words.

    Memory is watched from here because `ulimit -d` does nothing on macOS, and on Linux lets a Go
    program make one allocation of any size.
    """
    deadline = time.monotonic() + limits.seconds
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    try:
        while True:
            waiter.join(_WATCH_SECONDS)
            if not waiter.is_alive():
                return None
            if time.monotonic() > deadline:
                return f"{limits.seconds:g} s"
            with contextlib.suppress(psutil.Error):
                if psutil.Process(process.pid).memory_info().rss > limits.memory_mib * _MIB:
                    return f"{limits.memory_mib} MiB of memory"
    finally:
        process.kill()
        waiter.join()
