"""Renders the results of `autoscale` and `autoscale tune` in each of their output formats."""

from typing import TYPE_CHECKING

from trimtab.base.errors import InputError

if TYPE_CHECKING:
    from trimtab.features.autoscale.model import AutoscaleReport, TuneReport

SHOW_FORMATS = ("table", "wide", "json", "yaml")
TUNE_FORMATS = (*SHOW_FORMATS, "patch")


def render(
    report: "AutoscaleReport | TuneReport", format: str, *, width: int = 80, color: bool = False
) -> str:
    """Returns the output, with its final newline. Only `table` and `wide` use width and colour."""
    import msgspec

    from trimtab.base.output import as_json, as_yaml
    from trimtab.features.autoscale.model import TuneReport
    from trimtab.features.autoscale.output import patch, show, tuning

    formats = TUNE_FORMATS if isinstance(report, TuneReport) else SHOW_FORMATS
    if format not in formats:
        raise InputError(f"{format!r} is not an output format; use one of {', '.join(formats)}")
    if format in ("json", "yaml"):
        return (as_json.dumps if format == "json" else as_yaml.dump)(msgspec.to_builtins(report))
    if not isinstance(report, TuneReport):
        detailed = format == "wide" or report.selected
        return show.render(report, width=width, color=color, detailed=detailed)
    if format == "patch":
        return patch.render(report)
    detailed = format == "wide" or bool(report.settings.get("workloads"))
    return tuning.render(report, width=width, color=color, detailed=detailed)
