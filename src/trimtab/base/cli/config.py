"""The config file: flags by their long names, for whatever flags and variables leave unset."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from trimtab.base.cli.flags import Flag
from trimtab.base.errors import InputError


def config_path(named: str | None) -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(os.path.expanduser(named or Path(folder, "trimtab", "config.yaml")))  # noqa: PTH111


def read_config(named: str | None, flags: Iterable[Flag]) -> dict[str, Any]:
    """Values by parameter name. `flags` are those of every command, since they share the file."""
    path = config_path(named)
    if not named and not os.path.exists(path):  # noqa: PTH110 (this one never raises)
        return {}
    from trimtab.base.documents import read_documents

    documents = read_documents(path, "the config file")
    if len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        raise InputError(f"{path} must be one mapping, with lines like `history: 7d`")
    known = {flag.key: flag for flag in flags if flag.key != "config"}
    values: dict[str, Any] = {}
    for spelling, value in (documents[0] if documents else {}).items():
        key = spelling.strip().removeprefix("--").replace("_", "-").lower()
        if key not in known:
            raise InputError(f"{path}: {spelling[:80]!r} is not a setting; {_hint(key, known)}")
        name = str(known[key].name)
        if name in values:
            raise InputError(f"{path}: {key} is set twice; keep one")
        if value is not None:
            values[name] = _converted(known[key], value, path)
    return values


def _hint(key: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key, known, 1)
    return f"did you mean {close[0]}?" if close else "use the long names of the flags"


def _converted(flag: Flag, value: Any, path: Path) -> Any:
    if flag.multiple and isinstance(value, dict):
        if not all(isinstance(each, str) for each in value.values()):
            raise InputError(f'{path}: each key under {flag.key} needs one value; give it, or ""')
        value = [f"{key}={each}" for key, each in value.items()]
    items = value if flag.multiple and isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        wanted = "a list of values" if flag.multiple else "a single value"
        raise InputError(f"{path}: {flag.key} takes {wanted}; fix it")
    if isinstance(flag.type, click.Path):
        if not all(items):
            raise InputError(f"{path}: {flag.key} is empty; give a path, or remove the line")
        items = [str(path.parent / os.path.expanduser(item)) for item in items]  # noqa: PTH111
    elif flag.is_flag:
        try:
            items = [click.BOOL.convert(item, None, None) for item in items]
        except click.BadParameter:
            raise InputError(f"{path}: {flag.key} takes true or false; fix it") from None
    return items if flag.multiple else items[0]
