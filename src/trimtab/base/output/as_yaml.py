"""Writes YAML through libyaml's event API, since `yaml.dump` takes seconds on a large report."""

import functools
import re
from typing import Any

import yaml

_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_REPRESENTER = yaml.representer.SafeRepresenter()
_NEVER_FOLD = 2**30
# Stricter than PyYAML's own rule, since kubectl also reads `y` as true and `1e3` as a number.
_STAYS_TEXT = re.compile(
    r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z].*|[0-9]+(?:[mk]|[KMGTPE]i?)"
)
_MAPPING = yaml.MappingStartEvent(None, None, True, flow_style=False), yaml.MappingEndEvent()
_SEQUENCE = yaml.SequenceStartEvent(None, None, True, flow_style=False), yaml.SequenceEndEvent()
_DOCUMENT = yaml.DocumentStartEvent(), yaml.DocumentEndEvent()
_STREAM = yaml.StreamStartEvent(), yaml.StreamEndEvent()


def dump(document: Any) -> str:
    """Returns one YAML document, in block style and in ASCII, with its keys in the given order."""
    events: list[yaml.Event] = [_STREAM[0], _DOCUMENT[0]]
    _add_events(document, events)
    events += [_DOCUMENT[1], _STREAM[1]]
    text: str = yaml.emit(events, Dumper=_Dumper, width=_NEVER_FOLD)
    return text


def _add_events(value: Any, events: list[yaml.Event]) -> None:
    if type(value) is dict:
        events.append(_MAPPING[0])
        for key, item in value.items():
            events.append(_scalar(key))
            _add_events(item, events)
        events.append(_MAPPING[1])
    elif type(value) in (list, tuple):
        events.append(_SEQUENCE[0])
        for item in value:
            _add_events(item, events)
        events.append(_SEQUENCE[1])
    else:
        events.append(_scalar(value))


@functools.lru_cache(maxsize=4096, typed=True)
def _scalar(value: str | float | None) -> yaml.ScalarEvent:
    style = None
    if isinstance(value, str):
        text = value
        if not _STAYS_TEXT.fullmatch(text):
            style = "|" if "\n" in text else "'" if '"' in text else '"'
    else:
        text = _REPRESENTER.represent_data(value).value
    return yaml.ScalarEvent(None, None, (True, True), text, style=style)
