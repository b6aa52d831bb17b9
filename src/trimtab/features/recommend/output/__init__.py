"""Renders a Report in each output format. A format's module is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING

from trimtab.base.errors import InputError
from trimtab.features.recommend.options import FORMATS

if TYPE_CHECKING:
    from trimtab.features.recommend.model.report import Report

_SINGLE_CLUSTER_FORMATS = ("patch", "crane")


def render(report: "Report", format: str, *, width: int = 80, color: bool = False) -> str:
    """Returns the output, with its final newline. Only `table` and `wide` use width and colour."""
    if format not in FORMATS:
        raise InputError(f"{format!r} is not an output format; use one of {', '.join(FORMATS)}")
    if report.members and format in _SINGLE_CLUSTER_FORMATS:
        raise InputError(
            f"-o {format} holds patches, which are for one cluster, and this report has "
            f"{len(report.members)}; use one cluster's reports, or another format"
        )
    if format in ("table", "wide"):
        from trimtab.features.recommend.output import as_table

        return as_table.render(report, width=width, color=color, wide=format == "wide")
    if format == "yaml":
        from trimtab.base.output.as_yaml import dump
        from trimtab.features.recommend.output.as_json import as_data

        return dump(as_data(report))
    if format == "html":
        from trimtab.features.recommend.output.html import page

        return page.render(report)
    text: str = import_module(f"{__name__}.as_{format}").render(report)
    return text
