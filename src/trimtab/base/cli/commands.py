"""What all commands share: grouped flags, the order of settings, and exit statuses."""

import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from trimtab.base import output as reports
from trimtab.base.cli import flags, terminal
from trimtab.base.cli.config import config_path, read_config
from trimtab.base.errors import InputError, SourceError
from trimtab.base.option_table import Options, flag_of

if TYPE_CHECKING:
    from trimtab.base.notes import Note

EXIT_FAILED_CHECK, EXIT_WRONG_INPUT, EXIT_NOT_MEASURED = 1, 2, 3
_ORIGINS = "trimtab.origins"  # in the context: where each setting that was not typed came from
_RIVALS = ({"namespace", "all_namespaces"}, {"demo", "from_file"})


class _Command(click.Command):
    """Shows its flags in groups, and traces a wrong setting to its variable or file."""

    groups: Sequence[flags.Group] = ()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            if error.param and _source(ctx, str(error.param.name)) == "ENVIRONMENT":
                error.param_hint = error.param.envvar
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            origins, named = ctx.meta.get(_ORIGINS, {}), re.findall(r"--[a-z0-9-]+", str(error))
            lines = [f"{flag} is set by {origins[flag]}" for flag in origins if flag in named]
            raise InputError("\n".join([str(error), *lines])) from None
        except KeyboardInterrupt:
            # Ending by the signal stops a calling script too. Click would exit as a failed check.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.groups:
            with formatter.section(title):
                rows = [row for option in options if (row := option.get_help_record(ctx))]
                formatter.write_dl(rows, col_max=29)


class _Group(_Command, click.Group):
    """It has flags, and a job of its own when it is given no subcommand."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        self.format_commands(ctx, formatter)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="trimtab")
def trimtab() -> None:
    """Make a Kubernetes cluster reserve what it really uses.

    A setting comes from its flag, else from a variable such as TRIMTAB_HISTORY, else from the
    config file. Start with `trimtab recommend --demo`.
    """


def command(
    *groups: flags.Group, parent: click.Group = trimtab
) -> Callable[[Callable[..., None]], click.Command]:
    def decorate(function: Callable[..., None]) -> click.Command:
        params: list[click.Parameter] = [option for _, options in groups for option in options]
        command = cast(_Command, parent.command(cls=_Command, params=params)(function))
        command.groups = groups
        return command

    return decorate


def group_command(*groups: flags.Group) -> Callable[[Callable[..., None]], click.Group]:
    def decorate(function: Callable[..., None]) -> click.Group:
        params: list[click.Parameter] = [option for _, options in groups for option in options]
        made = trimtab.group(cls=_Group, params=params, invoke_without_command=True)(function)
        group = cast(_Group, made)
        group.groups = groups
        return group

    return decorate


def all_commands(group: click.Group = trimtab) -> Iterator[tuple[str, click.Command]]:
    """With names such as `gate run`, a group before its own commands."""
    for name, each in sorted(group.commands.items()):
        yield name, each
        if isinstance(each, click.Group):
            yield from ((f"{name} {inner}", command) for inner, command in all_commands(each))


def _source(context: click.Context, name: str) -> str | None:
    source = context.get_parameter_source(name)
    return source.name if source else None


def _is_for_another_command(
    flag: click.Parameter, value: object, every_flag: Sequence[flags.Flag]
) -> bool:
    """Whether a value in the config file is a choice only of another command's flag of this name.

    All commands share the file, and `--source` and `--output` have other choices in each.
    """

    def offers(each: click.Parameter) -> bool:
        return str(value).strip().lower() in getattr(each.type, "choices", ())

    namesakes = (each for each in every_flag if each.name == flag.name)
    return isinstance(flag.type, click.Choice) and not offers(flag) and any(map(offers, namesakes))


def layered_settings(given: dict[str, Any]) -> dict[str, Any]:
    """What was typed, over the variables, over the config file."""
    context = click.get_current_context()
    every_flag = [p for _, c in all_commands() for p in c.params if isinstance(p, flags.Flag)]
    config = read_config(given["config"], every_flag)
    settings = {
        name: config[name]
        for flag in context.command.params
        if (name := str(flag.name)) in config
        and not _is_for_another_command(flag, config[name], every_flag)
    }
    for source in ("ENVIRONMENT", "COMMANDLINE"):
        layer = {name: given[name] for name in given if _source(context, name) == source}
        for rivals in _RIVALS:
            if any(layer.get(name) for name in rivals):  # a later choice replaces an earlier one
                settings = {name: settings[name] for name in settings if name not in rivals}
        settings |= layer
    variables = {param.name: param.envvar for param in context.command.params}
    context.meta[_ORIGINS] = {
        flag_of(name): variables[name] if origin == "ENVIRONMENT" else config_path(given["config"])
        for name in settings
        if (origin := _source(context, name)) != "COMMANDLINE"
    }
    settings.pop("config", None)
    return settings


def read_settings(given: dict[str, Any]) -> tuple[Options, str]:
    """The command's options over the config file's, and the output format."""
    settings = layered_settings(given)
    if settings.pop("all_namespaces", False):
        settings.pop("namespace", None)
    output = str(settings.pop("output", "table")).strip().lower()
    try:
        reports.check_format(output)
    except InputError as error:
        raise InputError(f"--output: {error}") from None
    return cast(Options, settings), output


def check_destination(output: str) -> None:
    if output == "html" and terminal.is_terminal(sys.stdout):
        raise InputError("-o html is for a browser; save it with `-o html > report.html`")


def finish(notes: Sequence["Note"], *, complete: bool, notes_shown: bool) -> None:
    """Notes that the output has shown are repeated only where its reader may miss a failure."""
    if not notes_shown or not (complete or terminal.is_terminal(sys.stdout)):
        for note in notes:
            terminal.warn(note.message)
    if not complete:
        terminal.warn("the report is incomplete")
        sys.exit(EXIT_NOT_MEASURED)


def main() -> None:
    # trimtab multiplies no large matrices, and starting BLAS's threads slows NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # a scan makes many small objects and hardly a cycle
    logging.lastResort = terminal.Warnings(logging.WARNING)  # the operator has its own handler
    try:
        trimtab()
    except (InputError, SourceError) as error:
        terminal.warn(str(error))
        sys.exit(EXIT_WRONG_INPUT if isinstance(error, InputError) else EXIT_NOT_MEASURED)
    except Exception:  # noqa: BLE001 (Python would exit as a failed check)
        import traceback

        terminal.warn(f"this is a fault in trimtab; please report it\n{traceback.format_exc()}")
        sys.exit(EXIT_NOT_MEASURED)
    finally:
        gc.freeze()  # spares the collection at exit
