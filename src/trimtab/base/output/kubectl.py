"""Writes the kubectl commands that trimtab prints for a user to run."""

import shlex
from pathlib import Path
from typing import NamedTuple

from trimtab.base.output.text import printable

_IN_CLUSTER = "in-cluster"  # stands for the context of a pod's service account, which kubectl lacks


class KubectlTarget(NamedTuple):
    """The context and kubeconfig that a printed command names, so that it runs on that cluster."""

    context: str | None = None
    kubeconfig: Path | str | None = None  # only if --kubeconfig was given

    @property
    def flags(self) -> list[str]:
        if not self.context or self.context == _IN_CLUSTER:
            return []
        file = ["--kubeconfig", str(self.kubeconfig)] if self.kubeconfig else []
        return [*file, "--context", self.context]

    def command(self, *words: str) -> str:
        """Returns a kubectl command line for this cluster, quoted for a POSIX shell."""
        return printable(shlex.join(["kubectl", *words, *self.flags]))
