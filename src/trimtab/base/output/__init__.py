"""This package writes JSON, YAML, Markdown and terminal text, and lists the formats of a report."""

from trimtab.base.errors import InputError

FORMATS = ("table", "wide", "json", "yaml", "csv", "markdown", "html", "patch", "crane")


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"{format!r} is not an output format; use one of {', '.join(FORMATS)}")
