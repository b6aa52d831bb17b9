"""Parses thresholds as users write them (`10%`, `200Gi`), and Katalyst's AdminQoSConfiguration."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, NamedTuple

from msgspec.structs import replace

from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.features.pressure.model import PressureSettings, Threshold
from trimtab.k8s.selectors import matches, parse_selector
from trimtab.k8s.workloads import Requirement

_PERCENTAGE = re.compile(r"((?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9])?)\s?%")


def parse_percentage(text: str) -> Fraction:
    match = _PERCENTAGE.fullmatch(text.strip())
    if not match or Fraction(match[1]) > 100:
        raise InputError(f"{text[:80]!r} is not a percentage from 0 to 100; write it like 12.5%")
    return Fraction(match[1]) / 100


def parse_size(text: str) -> int:
    text = text.strip()
    try:
        quantity = Quantity.parse(text)
    except InputError:
        raise InputError(
            f"{text[:80]!r} is not an amount; write it like 200Gi, 500M or 100000"
        ) from None
    if text.endswith(("m", "u", "n")):
        raise InputError(f"{text!r} is in fractions of one; for millions write M or Mi")
    if quantity.amount < 1:
        raise InputError(f"{text!r} is less than one; write an amount like 200Gi, or a percentage")
    return quantity.value


def parse_threshold(text: str) -> Threshold | None:
    """Parses an amount or a percentage. 0% and 100% give None, which turns the threshold off."""
    if "%" not in text:
        return Threshold(Fraction(parse_size(text)))
    share = parse_percentage(text)
    return Threshold(share, relative=True) if 0 < share < 1 else None


_KIND = "AdminQoSConfiguration"
_PLUGIN = "rootfs-pressure-eviction-plugin"
_SECTION = "rootfsPressureEvictionConfig"
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")


class QosConfiguration(NamedTuple):
    selector: tuple[Requirement, ...]
    priority: int
    settings: Mapping[str, Any]  # only the fields that the object sets


def _parse_bool(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise InputError(f"{text[:80]!r} is neither true nor false; write one of them")
    return text.lower() in _TRUE


def _parse_int(text: str) -> int:
    if not re.fullmatch(r"-?(0|[1-9][0-9]{0,9})(\.0)?", text):
        raise InputError(f"{text[:80]!r} is not a whole number; write it like 30")
    return int(text.removesuffix(".0"))


def _size_or_none(text: str) -> int | None:
    return None if text == "0" else parse_size(text)


_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "enableRootfsPressureEviction": ("enabled", _parse_bool),
    "minimumImageFsFreeThreshold": ("min_free", parse_threshold),
    "minimumImageFsInodesFreeThreshold": ("min_inodes_free", parse_threshold),
    "podMinimumUsedThreshold": ("min_pod_use", parse_threshold),
    "podMinimumInodesUsedThreshold": ("min_pod_inodes", parse_threshold),
    "reclaimedQoSPodUsedPriorityThreshold": ("reclaimed_use", parse_threshold),
    "reclaimedQoSPodInodesUsedPriorityThreshold": ("reclaimed_inodes", parse_threshold),
    "minimumImageFsDiskCapacityThreshold": ("min_disk", _size_or_none),
    "gracePeriod": ("grace_period", lambda text: max(0, _parse_int(text)) or None),
}


def parse_configurations(documents: Iterable[Any]) -> list[QosConfiguration]:
    """Parses every AdminQoSConfiguration in the documents, and ignores objects of other kinds."""
    maps = [each for each in documents if isinstance(each, dict)]
    listed = (item for m in maps if isinstance(m.get("items"), list) for item in m["items"])
    ours = [e for e in (*maps, *listed) if isinstance(e, dict) and e.get("kind") == _KIND]
    if not ours:
        raise InputError(f"it has no object with `kind: {_KIND}`; check that it is the right file")
    found = [_configuration(each) for each in ours]
    if not any(each.settings.keys() - {"dry_run"} for each in found):
        raise InputError(
            f"it sets nothing under spec.config.evictionConfig.{_SECTION}; "
            "check the spelling and the indentation"
        )
    return found


def settings_for(
    labels: Mapping[str, str], flags: PressureSettings, configurations: Sequence[QosConfiguration]
) -> PressureSettings:
    """Returns a node's settings: the flags, overridden by the best matching configuration.

    One with a selector beats one without. Then the higher priority wins, and then the first.
    """
    matching = [each for each in configurations if matches(labels, each.selector)]
    best = max(matching, key=lambda each: (bool(each.selector), each.priority), default=None)
    return replace(flags, **{"enabled": False, **(best.settings if best else {})})


def _configuration(document: dict[str, Any]) -> QosConfiguration:
    spec = _section(document, "spec", "nodeLabelSelector", "priority", "config")
    eviction = _section(
        _section(spec, "config", "evictionConfig"), "evictionConfig", "dryRun", _SECTION
    )
    if _section(spec, "ephemeralSelector").get("nodeNames"):
        raise InputError("ephemeralSelector is not read; use nodeLabelSelector, or --node")
    settings: dict[str, Any] = {"dry_run": _is_dry_run(eviction.get("dryRun") or [])}
    section = _section(eviction, _SECTION)
    for key in section:
        if key not in _FIELDS:
            close = get_close_matches(key, _FIELDS, 1)
            hint = f"did you mean {close[0]}?" if close else "remove it, or check its indentation"
            raise InputError(f"{key[:80]!r} is not a field of {_SECTION}; {hint}")
        if section[key] not in (None, ""):
            name, parse = _FIELDS[key]
            settings[name] = _value(section, key, parse)
    selector = _value(spec, "nodeLabelSelector", parse_selector)
    return QosConfiguration(selector or (), _value(spec, "priority", _parse_int) or 0, settings)


def _section(parent: dict[str, Any], name: str, *expected: str) -> dict[str, Any]:
    """Returns the mapping under `name`. Unknown keys pass, but misspelt or misplaced ones raise."""
    inner = parent.get(name) or {}
    if not isinstance(inner, dict):
        raise InputError(f"{name} must hold fields; check the lines below it")
    for key in inner.keys() - set(expected):
        typo = get_close_matches(key.lower(), [each.lower() for each in expected], 1, 0.9)
        if typo:  # ignoring it could evict more pods than the user meant
            meant = next(each for each in expected if each.lower() == typo[0])
            raise InputError(f"{key!r} is not a field of {name}; did you mean {meant}?")
        if expected and key in (*_FIELDS, "dryRun", "nodeLabelSelector", _SECTION):
            raise InputError(f"{key} does not belong directly under {name}; check its indentation")
    return inner


def _value(parent: dict[str, Any], key: str, parse: Callable[[str], Any]) -> Any:
    if (text := parent.get(key)) is None:
        return None
    if not isinstance(text, str):
        raise InputError(f"{key} takes a single value; write it on one line")
    try:
        return parse(text.strip())
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _is_dry_run(plugins: object) -> bool:
    if not isinstance(plugins, list) or not all(isinstance(each, str) for each in plugins):
        raise InputError(f'dryRun takes a list of plugins; write it like ["{_PLUGIN}"]')
    names = [each.strip() for each in plugins]
    named = [each for each in names if each in (_PLUGIN, f"-{_PLUGIN}")]
    return named[0] == _PLUGIN if named else "*" in names
