"""Defines the command `trimtab completion`."""

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import trimtab


@trimtab.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    For bash, add this to ~/.bashrc: eval "$(trimtab completion bash)"
    """
    from click.shell_completion import get_completion_class

    if completer := get_completion_class(shell):
        terminal.write(completer(trimtab, {}, "trimtab", "_TRIMTAB_COMPLETE").source() + "\n")
