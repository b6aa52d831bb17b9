"""Reads the config file, whose keys are the long names of the flags."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from trimtab.base.errors import InputError
from trimtab.base.options import Option, Switch
from trimtab.base.text import UNREADABLE
from trimtab.base.values import as_path

MAX_BYTES = 2**20


def config_path(named: str | None) -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(os.path.expanduser(named or Path(folder, "trimtab", "config.yaml")))  # noqa: PTH111


def read_config(named: str | None, options: Iterable[Option[Any]]) -> dict[str, Any]:
    """Returns the config file's values by option name. Pass the options of every command."""
    path = config_path(named)
    if not named and not os.path.exists(path):  # noqa: PTH110 (this one never raises)
        return {}
    from trimtab.base.documents import read_documents

    documents = read_documents(path, "the config file", max_bytes=MAX_BYTES)
    if len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        raise InputError(f"{path} must be one mapping, with lines like `history: 7d`")
    known = {each.flag[2:]: each for each in options if not each.details.get("flag_only")}
    del known["config"]
    values: dict[str, Any] = {}
    for spelling, value in (documents[0] if documents else {}).items():
        key = spelling.strip().removeprefix("--").replace("_", "-").lower()
        if key not in known:
            raise InputError(f"{path}: {spelling[:80]!r} is not a setting; {_hint(key, known)}")
        if known[key].name in values:
            raise InputError(f"{path}: {key} is set twice; keep one")
        if value is not None:
            values[known[key].name] = _as_from_flag(known[key], key, value, path)
    return values


def _hint(key: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key, known, 1)
    return f"did you mean {close[0]}?" if close else "use the long names of the flags"


def _joined_fields(value: Any) -> Any:
    """Writes a mapping of texts like `a=1,b=2`, and returns any other value as it is."""
    if isinstance(value, dict) and all(isinstance(each, str | None) for each in value.values()):
        return ",".join(f"{name}={each or ''}" for name, each in value.items())
    return value


def _as_from_flag(option: Option[Any], key: str, value: Any, path: Path) -> Any:
    """Converts a YAML value to a flag's value. Paths are relative to the config file's folder."""
    if option.repeatable and isinstance(value, dict):
        if option.details.get("has_fields"):
            value = {name: _joined_fields(each) for name, each in value.items()}
        if not all(isinstance(each, str) for each in value.values()):
            raise InputError(f'{path}: each key under {key} needs one value; give it, or ""')
        value = [f"{name}={each}" for name, each in value.items()]
    items = value if option.repeatable and isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        wanted = "a list of values" if option.repeatable else "a single value"
        raise InputError(f"{path}: {key} takes {wanted}; fix it")
    if any(UNREADABLE in item for item in items):
        raise InputError(
            f"{path}: {key} has a character that cannot be read; save the file as UTF-8"
        )
    if option.type.parse is as_path or option.type.split_path:
        parts = list(map(option.type.split_path or (lambda item: ("", item)), items))
        if not all(file for _, file in parts):
            raise InputError(f"{path}: {key} is empty; give a path, or remove the line")
        items = [start + str(path.parent / os.path.expanduser(file)) for start, file in parts]  # noqa: PTH111
    elif isinstance(option, Switch):
        try:
            items = [click.BOOL.convert(item, None, None) for item in items]
        except click.BadParameter:
            raise InputError(f"{path}: {key} takes true or false; fix it") from None
    return items if option.repeatable else items[0]
