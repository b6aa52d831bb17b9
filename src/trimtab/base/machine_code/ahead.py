"""Gets machine code ready before it is called: beside a scan, or while an image is built."""

import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module

from trimtab.base.compiling import LOOPS, CompiledLoop
from trimtab.base.machine_code import files


@contextmanager
def preparing_loops(*packages: str) -> Iterator[None]:
    """Loads Numba in a thread, while the `with` block waits for its first replies from a server.

    If nothing has been compiled yet, a second process compiles the loops of `packages` in turn,
    until the block ends. The block never waits for that process: it uses a loop's file if that is
    there, and otherwise compiles. So leave out the loops that the block needs first.
    """
    with ExitStack() as stack:
        if _is_first_run() and (os.cpu_count() or 1) > 1 and files.is_writable():
            with suppress(OSError):
                process = stack.enter_context(_start_compiling(*packages))
                stack.callback(process.kill)
        thread = stack.enter_context(ThreadPoolExecutor(1))
        thread.submit(import_module, "trimtab.base.machine_code.jit")
        yield


def _is_first_run() -> bool:
    return not any(files.LoopFiles(loop).exist() for loop in LOOPS)


def _start_compiling(*packages: str) -> subprocess.Popen[bytes]:
    """Starts the second process. Its failures are not shown, as the scan would meet them too."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __package__, "--until-input-ends", *packages],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def find_loops(package: str = "") -> Iterator[CompiledLoop]:
    """Yields the loops of one of trimtab's packages, or of all, importing each module in turn."""
    for path in sorted(files.PACKAGE.joinpath(*package.split(".")).rglob("*.py")):
        if b"trimtab.base.compiling" in path.read_bytes():
            parts = path.relative_to(files.PACKAGE.parent).with_suffix("").parts
            module = import_module(".".join(parts).removesuffix(".__init__")).__name__
            yield from [loop for loop in LOOPS if loop.function.__module__ == module]
