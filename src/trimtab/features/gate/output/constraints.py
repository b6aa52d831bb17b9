"""Writes the constraints file of `gate init`, in the plain numbers that clusterloader2 reads."""

from trimtab.base.output.as_yaml import dump
from trimtab.base.resources import RESOURCES
from trimtab.features.gate.logic.clusterloader2 import in_json
from trimtab.features.gate.logic.constraints import FIELDS
from trimtab.features.gate.model import UsageBudgets
from trimtab.features.gate.output.formats import format_amount


def render(budgets: UsageBudgets, system: UsageBudgets, headroom: float) -> str:
    """Formats the usage budgets. Those of `system` containers are comments, if there are others."""
    lines = [f"# The highest 99th percentile of each container, and {headroom:.0%} more."]
    lines += _entries(budgets or system)
    if budgets and system:
        lines.append("\n# The nodes' own containers also work for other namespaces:")
        lines += [f"# {line}" for line in _entries(system)]
    return "\n".join(lines) + "\n"


def _entries(budgets: UsageBudgets) -> list[str]:
    lines = []
    for name, budget in budgets.items():
        lines.append(dump({name: None}).rstrip().removesuffix(" null"))
        for resource in RESOURCES:
            if limit := budget[resource]:
                lines.append(
                    f"  {FIELDS[resource]}: {in_json(limit)} # {format_amount(resource, limit)}"
                )
    return lines
