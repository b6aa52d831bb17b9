"""Renders a Diff in each output format. A format's module is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING

from trimtab.base.errors import InputError
from trimtab.features.diff.options import FORMATS

if TYPE_CHECKING:
    from trimtab.features.diff.model import Diff


def render(diff: "Diff", format: str, *, width: int = 80, color: bool = False) -> str:
    """Returns the output, with its final newline. Only `table` uses width and colour."""
    if format not in FORMATS:
        raise InputError(f"{format!r} is not a format of a diff; use one of {', '.join(FORMATS)}")
    if format == "table":
        from trimtab.features.diff.output import as_table

        return as_table.render(diff, width=width, color=color)
    if format == "json":
        from trimtab.base.output.as_json import dumps

        return dumps(diff)
    text: str = import_module(f"{__name__}.as_{format}").render(diff)
    return text
