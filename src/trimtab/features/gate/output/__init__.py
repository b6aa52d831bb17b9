"""A GateSummary as text, in each output format. A format's module is imported when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trimtab.features.gate.model import GateSummary

FORMATS = ("table", "json", "clusterloader2", "junit", "markdown")


def render(summary: "GateSummary", format: str, *, width: int = 80, color: bool = False) -> str:
    module = import_module(f"{__name__}.as_{format}")
    text: str = (
        module.render(summary, width, color) if format == "table" else module.render(summary)
    )
    return text
