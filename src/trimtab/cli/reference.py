"""Writes the generated docs: `python -m trimtab.cli.reference FOLDER`."""

import json
import sys
from pathlib import Path

import click

from trimtab.base.cli.commands import all_commands, trimtab
from trimtab.features.recommend.output.as_json import report_schema

_WIDTH = 100


def _help(command: click.Command, name: str) -> str:
    context = click.Context(
        command, info_name=name, terminal_width=_WIDTH, **trimtab.context_settings
    )
    return f"## {name}\n\n```text\n{command.get_help(context)}\n```\n"


def generated_docs() -> dict[str, str]:
    commands = (_help(each, f"trimtab {name}") for name, each in all_commands())
    heading = "# Command reference\n\nGenerated from `--help` by `make docs`.\n"
    return {
        "commands.md": "\n".join([heading, _help(trimtab, "trimtab"), *commands]),
        "report.schema.json": json.dumps(report_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for file, text in generated_docs().items():
        Path(sys.argv[1], file).write_text(text, encoding="utf-8")
