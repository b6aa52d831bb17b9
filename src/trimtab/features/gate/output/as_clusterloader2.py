"""`-o clusterloader2`: its ResourceUsageSummary, byte for byte."""

import json

from trimtab.features.gate.logic.spelling import in_json, unique_names
from trimtab.features.gate.model import PERCENTILES, GateSummary


def render(summary: GateSummary) -> str:
    """It has no way to say unknown, so a container that lacks CPU or memory is left out."""
    named = zip(unique_names(summary.containers), summary.containers, strict=True)
    rows = [
        (json.dumps(name), each.cpu, each.memory)
        for name, each in sorted(named, key=lambda pair: pair[0])
        if each.cpu and each.memory
    ]
    if not rows:
        return "{}\n"
    lists = []
    for percentile in sorted(PERCENTILES, key=str):
        entries = ",\n".join(
            f'    {{\n      "Name": {name},\n      "CPU": {in_json(cpu[percentile])},\n'
            f'      "Mem": {int(memory[percentile])}\n    }}'
            for name, cpu, memory in rows
        )
        lists.append(f'  "{percentile}": [\n{entries}\n  ]')
    return "{\n" + ",\n".join(lists) + "\n}\n"
