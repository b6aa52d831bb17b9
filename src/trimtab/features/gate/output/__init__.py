"""This package formats a GateSummary. It imports the formats late, so that `--help` is quick."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trimtab.features.gate.model import GateSummary

FORMATS = ("table", "json", "clusterloader2", "junit", "markdown")


def render(summary: "GateSummary", format: str, *, width: int = 80, color: bool = False) -> str:
    from trimtab.base.output.as_json import dumps
    from trimtab.features.gate.output import formats

    if format == "table":
        return formats.as_table(summary, width, color)
    text: str = dumps(summary) if format == "json" else getattr(formats, f"as_{format}")(summary)
    return text
