"""Reads the `config` of crane's Resource recommender as crane does, which checks very little."""

import re
from collections.abc import Mapping

from trimtab.base.errors import InputError
from trimtab.base.go_decoding import BOOLEANS
from trimtab.sizing.peers.crane_settings import DEFAULT_SETTINGS, parse_setting

_DIGITS = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_NUMBER = re.compile(rf"[-+]?{_DIGITS}(?:[eE][-+]?[0-9]+)?")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_DIGITS}(?:ns|us|µs|ms|[smhd]))+)")
# crane gives these values to settings that are present but empty.
_IF_EMPTY = {
    "request-percentile": "0.99",
    "request-margin-fraction": "0",
    "target-utilization": "1",
}


def usable_settings(config: Mapping[str, str], left_out: list[str]) -> dict[str, str]:
    """Returns the settings that we carry out, and adds the others that crane takes to `left_out`.

    A value on which crane itself would fail is an error.
    """
    settings = {}
    for key, written in config.items():
        text = _as_crane_reads(key, written.strip())
        try:
            if parse_setting(key, text) is None:
                left_out.append(key)
            else:
                settings[key] = text
        except InputError as error:
            if not _crane_accepts(key, text):
                raise
            left_out.append(f"{key[:80]} ({error})")
    return settings


def _as_crane_reads(key: str, text: str) -> str:
    if not text:
        return _IF_EMPTY.get(key.partition("-")[2], "")
    if DEFAULT_SETTINGS.get(key) in ("true", "false"):
        return str(BOOLEANS.get(text.lower(), text)).lower()
    if key == "specification-config":  # crane takes each entry's two numbers, whatever their units
        entries = [re.findall("[0-9.]+", each) for each in text.split(",")]
        if all(len(each) == 2 for each in entries):
            return ",".join(f"{cpu}c{memory}g" for cpu, memory in entries)
    return text


def _crane_accepts(key: str, text: str) -> bool:
    """Whether crane runs with this setting: it ignores unknown keys, and checks no ranges."""
    if key not in DEFAULT_SETTINGS or key == "creation-cooldown":
        return True
    if not text:
        return "-histogram-" in key
    default = DEFAULT_SETTINGS[key]
    return any(form.fullmatch(default) and form.fullmatch(text) for form in (_NUMBER, _DURATION))
