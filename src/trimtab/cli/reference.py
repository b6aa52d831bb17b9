"""Generates the command reference, report schema, keyword stubs and CRDs for `make docs`."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from trimtab.base.cli.commands import OptionsCommand, all_commands, by_title, trimtab, write_help
from trimtab.base.options import Option, Options
from trimtab.base.output.as_yaml import dump
from trimtab.cli import crds
from trimtab.features.autoscale.options import AutoscaleOptions
from trimtab.features.diff.options import DiffOptions
from trimtab.features.gate.options import GateOptions
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.output.as_json import report_schema
from trimtab.notebook.options import BacktestOptions, SeriesOptions

_NOTICE = "# `make docs` generates this file. To change it, edit the options or structs in src/.\n"
_INTRODUCTION = """# Command reference

`make docs` generates this page from `--help`. Flags that several commands take are described once,
under [shared flags](#shared-flags). Each can also be set in a
[variable or the config file](configuration.md).
"""
_STUB_IMPORTS = """
from collections.abc import Sequence
from datetime import datetime, timedelta
from os import PathLike
from typing import Literal, TypedDict
"""


def _help(command: click.Command, name: str, options: Sequence[Option[Any]]) -> str:
    """Returns --help for these options as Markdown. An empty `name` omits the usage line."""
    context = click.Context(command, info_name=name, terminal_width=100, **trimtab.context_settings)
    formatter = context.make_formatter()
    if name:
        command.format_usage(context, formatter)
        command.format_help_text(context, formatter)
    write_help(context, formatter, options)
    if name and not isinstance(command, OptionsCommand):
        command.format_options(context, formatter)
    return f"```text\n{formatter.getvalue().strip()}\n```\n"


def _link(title: str, taken: Sequence[Option[Any]], section: Sequence[Option[Any]]) -> str:
    """Links to a section of shared flags, and says which of them a command takes."""
    flags_taken = {each.flag for each in taken}
    lacking = [each for each in section if each.flag not in flags_taken]
    word, named = ("only", taken) if len(taken) <= len(lacking) else ("except", lacking)
    which = f", {word} " + ", ".join(f"`{each.flag}`" for each in named) if named else ""
    return f"- [{title}](#{title.lower().replace(' ', '-')}){which}\n"


def _commands_page() -> str:
    commands = {"trimtab": trimtab, **{f"trimtab {name}": each for name, each in all_commands()}}
    taken = {name: [*getattr(each, "flags", {}).values()] for name, each in commands.items()}
    uses = Counter(option for options in taken.values() for option in options)
    sections = by_title(uses)
    shared = {t: each for t, each in sections.items() if any(uses[one] > 1 for one in each)}
    parts = [_INTRODUCTION]
    for name, command in commands.items():
        own = [each for each in taken[name] if each.owner.title not in shared]
        parts += [f"## {name}\n", _help(command, name, own)]
        groups = by_title(taken[name]).items()
        if links := [
            _link(title, each, shared[title]) for title, each in groups if title in shared
        ]:
            parts += ["It also takes these shared flags:\n", "".join(links)]
    parts.append("## Shared flags\n")
    for title, options in sorted(shared.items()):
        parts += [f"### {title}\n", _help(trimtab, "", options).replace(f"{title}:\n", "", 1)]
    return "\n".join(parts)


def _keywords(name: str, options: type[Options], base: type[Options] = Options) -> str:
    """Returns the TypedDict by which type checkers know a function's keywords."""
    parent = base.__name__.replace("Options", "Keywords") if base.declared else "TypedDict"
    lines = [f"\nclass {name}({parent}, total=False):\n"]
    for option in (options.declared[each] for each in options.keywords()):
        type = option.type.keyword
        if option.repeatable:  # its text may list several choices
            type = "str | Sequence[str]" if option.type.choices else f"{type} | Sequence[{type}]"
        lines += [f"    {option.name}: {type}\n"] * (option.name not in base.declared)
    return "".join(lines)


def generated_files() -> dict[str, str]:
    """Returns the text of each generated file, by its path in the repository."""
    stub = [
        _NOTICE + _STUB_IMPORTS,
        _keywords("RecommendKeywords", RecommendOptions),
        _keywords("AutoscaleKeywords", AutoscaleOptions, RecommendOptions),
        _keywords("BacktestKeywords", BacktestOptions),
        _keywords("SeriesKeywords", SeriesOptions),
        _keywords("DiffKeywords", DiffOptions),
        _keywords("GateKeywords", GateOptions),
    ]
    return {
        "docs/commands.md": _commands_page(),
        "docs/report.schema.json": json.dumps(report_schema(), indent=2) + "\n",
        "src/trimtab/_keywords.pyi": "".join(stub),
        **{
            f"charts/trimtab/crds/{n}.yaml": _NOTICE + dump(c)
            for n, c in crds.definitions().items()
        },
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        Path(path).write_text(text, encoding="utf-8")
