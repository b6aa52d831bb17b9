"""Makes click's flags, and the sections of --help, from declared options."""

from collections.abc import Iterable, Sequence
from typing import Any

import click

from trimtab.base.options import Option, Options, Switch
from trimtab.base.values import FILE, as_path, choice


class ConfigOptions(Options, title="Config file"):
    config = Option(FILE, "Default settings. Default: ~/.config/trimtab/config.yaml.")


def output_options(formats: Sequence[str]) -> type[Options]:
    """Declares -o for a command with these formats, the first of which is the default."""
    type = choice(*formats, what="an output format; use one of")._replace(metavar="FORMAT")

    class OutputOptions(Options, title="Output"):
        output = Option(type, f"{', '.join(formats)}.", formats[0], short="-o")

    return OutputOptions


class _Lines(click.types.StringParamType):
    """Splits an environment variable into one value per line, since values may hold spaces."""

    envvar_list_splitter = "\n"


def variable_of(option: Option[Any]) -> str:
    return f"TRIMTAB_{option.flag.removeprefix('--').replace('-', '_').upper()}"


def click_option(option: Option[Any]) -> click.Option:
    """Makes an option's flag. It has no default, so that the config file can supply the value."""
    flag = option.flag
    details: dict[str, Any] = {"type": _Lines(), "metavar": option.type.metavar or None}
    if isinstance(option, Switch):
        flag += f"/--no-{flag.removeprefix('--')}" if option.default else ""
        details = {"is_flag": True}
    elif option.type.choices:
        details["type"] = click.Choice(option.type.choices, case_sensitive=False)
    elif option.type.parse is as_path:
        details["type"] = click.Path(readable=False)
    return click.Option(
        [*option.details.get("short", "").split(), flag, option.name],
        help=option.description + " Repeatable." * option.repeatable,
        multiple=option.repeatable,
        default=None,
        envvar=None if option.details.get("flag_only") else variable_of(option),
        **details,
    )


def by_title(options: Iterable[Option[Any]]) -> dict[str, list[Option[Any]]]:
    """Groups options into the sections of --help."""
    sections: dict[str, list[Option[Any]]] = {}
    for option in options:
        sections.setdefault(option.owner.title, []).append(option)
    return sections


def write_help(
    context: click.Context, formatter: click.HelpFormatter, options: Iterable[Option[Any]]
) -> None:
    for title, section in by_title(options).items():
        with formatter.section(title):
            rows = (click_option(option).get_help_record(context) for option in section)
            formatter.write_dl([row for row in rows if row], col_max=29)
