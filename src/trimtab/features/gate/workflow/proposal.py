"""Proposes a constraints file from a saved summary, for `gate init`."""

from trimtab.base.errors import InputError
from trimtab.base.values import as_path
from trimtab.features.gate.logic.constraints import propose
from trimtab.features.gate.output import constraints
from trimtab.features.gate.readers.files import read_summary


def constraints_from(summary: str, headroom: float) -> str:
    containers = read_summary(as_path(summary))
    # Usage budgets match by name, so one for a pod's `runtime` must also fit the node's.
    budgets = propose(containers, headroom)
    if not budgets:
        raise InputError(f"{summary} has no measurements; use the summary of a run that had some")
    own = {each.budget_names[0] for each in containers if each.kind != "system"}
    system = {name: budget for name, budget in budgets.items() if name not in own}
    return constraints.render({n: b for n, b in budgets.items() if n in own}, system, headroom)
