"""Compiles trimtab's loops and saves them: `python -m trimtab.base.machine_code [PACKAGE]...`."""

import argparse
import gc
import os
import sys
import threading

from trimtab.base.machine_code import files
from trimtab.base.machine_code.ahead import find_loops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=[""], help="such as sizing; default: all")
    parser.add_argument("--until-input-ends", action="store_true", help="end with the parent")
    given = parser.parse_args()
    if not files.is_writable():
        sys.exit(f"cannot write to {files.folder()}; set NUMBA_CACHE_DIR to another folder")
    if given.until_input_ends:
        threading.Thread(target=_exit_at_end_of_input, daemon=True).start()
    gc.disable()  # collecting would take a tenth of the time
    from trimtab.base.machine_code import jit

    for package in given.packages:
        for loop in find_loops(package):
            jit.compile_as_annotated(loop)


def _exit_at_end_of_input() -> None:
    """Ends this process once its parent has ended, even if the parent was killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
