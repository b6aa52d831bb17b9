"""Builds commands from declared options: their flags, --help, settings and exit statuses."""

import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import click
from click.core import ParameterSource

from trimtab.base.cli import terminal
from trimtab.base.errors import InputError, SourceError
from trimtab.base.grouping import group_by
from trimtab.base.options import Option, Options, Switch
from trimtab.base.values import FILE, as_path, choice

if TYPE_CHECKING:
    from trimtab.base.notes import Note

EXIT_FAILED_CHECK, EXIT_WRONG_INPUT, EXIT_NOT_MEASURED = 1, 2, 3
# Giving either option of a pair discards both from the layers below.
_ALTERNATIVES = ({"namespace", "all_namespaces"}, {"demo", "from_file"})


class OptionsCommand(click.Command):
    """A click command whose flags come from an Options class. `@command` creates it."""

    options: type[Options]
    flags: dict[str, Option[Any]]  # the options that it has flags for, by name
    arguments: list[click.Parameter]

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        # Making the flags of every command at import would slow down each start.
        return [*map(click_option, self.flags.values()), *self.arguments]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_help(ctx, formatter, self.flags.values())
        if isinstance(self, click.Group):
            self.format_commands(ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            param = error.param
            if param and ctx.get_parameter_source(str(param.name)) == ParameterSource.ENVIRONMENT:
                error.param_hint = param.envvar
            raise

    def run(self, function: Callable[..., None], given: dict[str, Any]) -> None:
        """Calls `function` with the merged settings. An InputError says where a flag was set."""
        origins: dict[str, object] = {}
        try:
            settings, origins = self._settings(given)
            declared = self.flags | self.options.declared
            more = {name: value for name, value in given.items() if name not in declared}
            if output := self.flags.get("output"):
                more["output"] = output.read(output.owner(settings))
            function(self.options(settings), **more)
        except InputError as error:
            named = re.findall(r"--[a-z0-9-]+", str(error))
            lines = [f"{flag} is set by {origins[flag]}" for flag in origins if flag in named]
            raise InputError("\n".join([str(error), *lines])) from None
        except KeyboardInterrupt:
            # Ending by the signal stops a calling script too. Click would exit as a failed check.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

    def _settings(self, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, object]]:
        """Merges settings: flags override environment variables, which override the config file.

        It also returns, by flag, the variable or file that each setting came from if not typed.
        """
        from trimtab.base.cli.config import config_path, read_config  # --help does without it

        source_of = click.get_current_context().get_parameter_source
        every = [o for _, each in all_commands() for o in getattr(each, "flags", {}).values()]
        config = read_config(given["config"], every)
        settings = {
            name: config[name]
            for name, option in self.flags.items()
            if name in config and not _is_for_another_command(option, config[name], every)
        }
        for source in (ParameterSource.ENVIRONMENT, ParameterSource.COMMANDLINE):
            layer = {name: given[name] for name in given if source_of(name) == source}
            for pair in _ALTERNATIVES:
                if any(layer.get(name) for name in pair):
                    settings = {name: settings[name] for name in settings if name not in pair}
            settings |= layer
        origins: dict[str, object] = {
            option.flag: variable_of(option)
            if source_of(name) == ParameterSource.ENVIRONMENT
            else config_path(given["config"])
            for name, option in self.flags.items()
            if name in settings and not is_typed(name)
        }
        if settings.get("all_namespaces"):
            settings.pop("namespace", None)
        return settings, origins


class OptionsGroup(OptionsCommand, click.Group):
    """A command that has subcommands, and does a job of its own if none is named."""

    def run(self, function: Callable[..., None], given: dict[str, Any]) -> None:
        if not (subcommand := click.get_current_context().invoked_subcommand):
            super().run(function, given)
        elif any(map(is_typed, given)):
            raise click.UsageError(f"put the flags after `{subcommand}`")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="trimtab")
def trimtab() -> None:
    """Make a Kubernetes cluster reserve what it really uses.

    A setting comes from its flag, else from a variable such as TRIMTAB_HISTORY, else from the
    config file. Start with `trimtab recommend --demo`.
    """


def command(
    options: type[Options] = Options,
    *,
    formats: Sequence[str] = (),
    only: Collection[str] = (),
    without: Collection[str] = (),
    parent: click.Command = trimtab,
    **settings: Any,
) -> Callable[[Callable[..., None]], OptionsCommand]:
    """Returns a decorator that registers a function as a command, with a flag for each option.

    The function is called with an instance of `options`, with `output` if the command has
    `formats` for -o, and with its own positional arguments. `settings` are passed on to click.
    """

    def decorate(function: Callable[..., None]) -> OptionsCommand:
        add = cast(click.Group, parent).command(**{"cls": OptionsCommand, **settings})
        made = cast(OptionsCommand, add(function))
        made.callback = lambda **given: made.run(function, given)
        made.arguments = vars(made).pop("params")
        made.options = options
        made.flags = dict(output_options(formats).declared) if formats else {}
        for name, option in options.declared.items():
            if option.flag and name not in without and (name in only or not only):
                made.flags[name] = option
        made.flags |= ConfigOptions.declared
        return made

    return decorate


def all_commands(group: click.Group = trimtab) -> Iterator[tuple[str, click.Command]]:
    """Lists every command with its full name, such as `gate run`, a group before its commands."""
    for name, each in sorted(group.commands.items()):
        yield name, each
        if isinstance(each, click.Group):
            yield from ((f"{name} {inner}", command) for inner, command in all_commands(each))


def is_typed(name: str) -> bool:
    """Says whether an option was given as a flag, rather than in a variable or the config file."""
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _is_for_another_command(option: Option[Any], value: object, every: list[Option[Any]]) -> bool:
    """Says whether a value in the config file is a choice only of another command's option.

    All commands share the file, and `--source` and `--output` have other choices in each.
    """
    word, choices = str(value).strip().lower(), option.type.choices
    others = (each.type.choices for each in every if each.name == option.name)
    return bool(choices) and word not in choices and any(word in each for each in others)


def finish(notes: Sequence["Note"], *, complete: bool, notes_shown: bool) -> None:
    """Prints a report's notes as warnings, and exits with status 3 if it is incomplete.

    Notes that the output has already shown are repeated only if its reader may miss a failure.
    """
    if not notes_shown or not (complete or terminal.is_terminal(sys.stdout)):
        for note in notes:
            terminal.warn(note.message)
    if not complete:
        terminal.warn("the report is incomplete")
        sys.exit(EXIT_NOT_MEASURED)


def main() -> None:
    """Runs the command line, and turns errors into messages and exit statuses."""
    # trimtab multiplies no large matrices, and starting BLAS's threads slows NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator reserves 1 GiB of addresses, which would count against `ulimit -v`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(100_000)  # a scan makes many small objects and hardly a cycle
    logging.lastResort = terminal.Warnings(logging.WARNING)  # the operator has its own handler
    try:
        trimtab()
    except (InputError, SourceError) as error:
        terminal.warn(str(error))
        sys.exit(EXIT_WRONG_INPUT if isinstance(error, InputError) else EXIT_NOT_MEASURED)
    except MemoryError:
        terminal.warn("there is not enough memory; allow more, or select fewer namespaces with -n")
        sys.exit(EXIT_NOT_MEASURED)
    except Exception:  # noqa: BLE001 (Python would exit as a failed check)
        import traceback

        terminal.warn(f"this is a fault in trimtab; please report it\n{traceback.format_exc()}")
        sys.exit(EXIT_NOT_MEASURED)
    finally:
        gc.freeze()  # spares the collection at exit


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
    """Builds an option's click flag, with no default so that the config file can supply a value."""
    flag = option.flag
    details: dict[str, Any] = {"type": _Lines(), "metavar": option.type.metavar or None}
    if isinstance(option, Switch):
        flag += f"/--no-{flag.removeprefix('--')}" if option.default else ""
        details = {"is_flag": True}
    elif option.type.choices:
        details["type"] = click.Choice(option.type.choices, case_sensitive=False)
    elif option.type.parse is as_path or option.type.split_path:
        details["type"] = click.Path(readable=False)
        if option.type.split_path:
            details["type"].envvar_list_splitter = _Lines.envvar_list_splitter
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
    return group_by(options, lambda option: option.owner.title)


def write_help(
    context: click.Context, formatter: click.HelpFormatter, options: Iterable[Option[Any]]
) -> None:
    for title, section in by_title(options).items():
        with formatter.section(title):
            rows = (click_option(option).get_help_record(context) for option in section)
            formatter.write_dl([row for row in rows if row], col_max=29)
