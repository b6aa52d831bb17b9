"""`-o json` and `--save`."""

from trimtab.base.output.as_json import dumps
from trimtab.features.gate.model import GateSummary


def render(summary: GateSummary) -> str:
    return dumps(summary)
