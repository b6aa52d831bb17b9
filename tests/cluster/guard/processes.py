"""The command line in a process of its own, forked from one that has already done the imports."""

import multiprocessing
import sys

from trimtab import cli

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pytest",
        "trimtab.cli",
        "trimtab.features.apply.output.plan",
        "trimtab.features.apply.workflow.execution",
    ]
)


def _main(words, output):
    sys.argv = ["trimtab", *words]
    with output.open("w") as sys.stdout:
        cli.main()


def process(words, output):
    """Not yet started."""
    return _FORKS.Process(target=_main, args=([str(word) for word in words], output), daemon=True)
