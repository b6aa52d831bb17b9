"""Turns a measurement into a verdict and result files, or into constraints for `gate init`."""

import os

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.values import as_path
from trimtab.features.gate.logic.constraints import propose
from trimtab.features.gate.logic.verdict import PassCriteria, judge
from trimtab.features.gate.model import GateSummary, UsageBudgets
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.output import formats
from trimtab.features.gate.readers.files import ConstraintsFile, read_summary
from trimtab.features.gate.workflow.results import ResultFiles


class GateReview:
    """Judges a run and writes its result files. It checks the paths before the run starts."""

    def __init__(self, options: GateOptions) -> None:
        constraints, baseline = options.constraints, options.baseline
        self.constraints = ConstraintsFile(constraints) if constraints else None
        self._notes: tuple[Note, ...] = ()
        if baseline and options.save and not os.path.lexists(baseline):
            # This is a first run, which must succeed for there ever to be a baseline.
            message = (
                f"the baseline {baseline} does not exist, so nothing was compared with it; "
                f"to make this run the baseline, copy {options.save} there"
            )
            baseline, self._notes = None, (Note("no-baseline", message),)
        self._baseline = read_summary(baseline) if baseline else None
        self._tolerance = options.tolerance
        self._allow_partial = options.allow_partial
        self._within_requests = options.within_requests
        self.files = ResultFiles(options)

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
        return judge(structs.replace(measured, notes=(*measured.notes, *self._notes)), criteria)


def constraints_from(summary: str, headroom: float) -> str:
    containers = read_summary(as_path(summary))
    budgets = propose(containers, headroom)
    if not budgets:
        raise InputError(f"{summary} has no measurements; use the summary of a run that had some")
    of_nodes = {each.container for each in containers if each.kind == "system"}
    own = {key: budget for key, budget in budgets.items() if key not in of_nodes}
    system = {key: budget for key, budget in budgets.items() if key in of_nodes}
    return formats.constraints_file(own, system, headroom)
