"""Checks the nesting and the number of values of any YAML, without building it."""

import yaml

from trimtab.base.errors import InputError

Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def check_limits(text: str, what: str, max_depth: int, max_values: int) -> None:
    """Refuses YAML that is too deep or has too many values, before any of it is held in memory.

    PyYAML's composer recurses in C, and would crash on deep nesting. Bad syntax raises YAMLError.
    """
    depth = values = 0
    for event in yaml.parse(text, Loader):
        if isinstance(event, yaml.NodeEvent):
            values += 1
            depth += isinstance(event, yaml.CollectionStartEvent)
            if depth > max_depth:
                raise InputError(f"{what} nests over {max_depth} levels deep; flatten it")
            if values > max_values:
                raise InputError(f"{what} has over {max_values:,} keys and values; split it")
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
