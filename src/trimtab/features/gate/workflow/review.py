"""Turns a measurement into a verdict and result files, or into constraints for `gate init`."""

import os
from pathlib import Path

from trimtab.base.errors import InputError, SourceError
from trimtab.base.values import as_path
from trimtab.features.gate.logic.constraints import propose
from trimtab.features.gate.logic.verdict import PassCriteria, judge
from trimtab.features.gate.model import GateSummary, UsageBudgets
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.output import formats, render
from trimtab.features.gate.readers.files import ConstraintsFile, read_summary

_FORMATS = {"save": "json", "junit": "junit", "markdown": "markdown"}  # by option


class GateReview:
    """Judges a run and writes its result files. It checks the paths before the run starts."""

    def __init__(self, options: GateOptions) -> None:
        constraints, baseline = options.constraints, options.baseline
        self.constraints = ConstraintsFile(constraints) if constraints else None
        self._baseline = read_summary(baseline) if baseline else None
        self._tolerance = options.tolerance
        self._allow_partial = options.allow_partial
        self._within_requests = options.within_requests
        self._files = {name: path for name in _FORMATS if (path := getattr(options, name))}
        taken = [os.path.realpath(each) for each in (constraints, baseline) if each]
        for name, path in self._files.items():
            if os.path.realpath(path) in taken:
                raise InputError(f"--{name}: {path} is given for something else too; use another")
            taken.append(os.path.realpath(path))
            _check_writable(name, path)

    def judge(
        self, measured: GateSummary, budgets: UsageBudgets, *, within_requests: bool = False
    ) -> GateSummary:
        """Judges a run. `within_requests` is what `gate start` was given."""
        criteria = PassCriteria(
            budgets,
            self._baseline,
            self._tolerance,
            self._allow_partial,
            within_requests or self._within_requests,
        )
        return judge(measured, criteria)

    def save(self, summary: GateSummary) -> None:
        for name, path in self._files.items():
            try:
                path.write_text(render(summary, _FORMATS[name]), encoding="utf-8")
            except OSError as error:
                message = f"cannot write {path}: {error.strerror}; give --{name} another path"
                raise SourceError(message) from None


def _check_writable(name: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        usable = not path.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)
    except OSError:
        usable = False
    if not usable:
        raise InputError(f"--{name}: cannot write {path}; give another path")


def constraints_from(summary: str, headroom: float) -> str:
    containers = read_summary(as_path(summary))
    budgets = propose(containers, headroom)
    if not budgets:
        raise InputError(f"{summary} has no measurements; use the summary of a run that had some")
    of_nodes = {each.container for each in containers if each.kind == "system"}
    own = {key: budget for key, budget in budgets.items() if key not in of_nodes}
    system = {key: budget for key, budget in budgets.items() if key in of_nodes}
    return formats.constraints_file(own, system, headroom)
