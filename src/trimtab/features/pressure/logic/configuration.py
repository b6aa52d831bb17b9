"""Parses thresholds as users write them (`10%`, `200Gi`), and Katalyst's AdminQoSConfiguration."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, NamedTuple

from msgspec.structs import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.quantity import Quantity
from trimtab.features.pressure.model import PressureSettings, Threshold
from trimtab.k8s.selectors import matches, parse_selector
from trimtab.k8s.workloads import NODE_NAME, Requirement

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
# These fields of the section belong to another of Katalyst's plugins.
_OVERUSE_FIELDS = (
    *("enableRootfsOveruseEviction", "rootfsOveruseEvictionSupportedQoSLevels"),
    *("sharedQoSRootfsOveruseThreshold", "reclaimedQoSRootfsOveruseThreshold"),
)
# Katalyst's CRD admits any amount of this form, even one that means nothing.
_ADMITTED = re.compile(r"[0-9]{1,30}((\.[0-9]{1,30})?%?|[kKmMGTPeE]i?)")


class QosConfiguration(NamedTuple):
    selector: tuple[Requirement, ...]
    priority: int
    settings: Mapping[str, Any]  # only the fields that the object sets
    names_nodes: bool  # it has an ephemeralSelector
    ignored: tuple[str, ...]  # what it asks for that is not carried out


def _parse_bool(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise InputError(f"{text[:80]!r} is neither true nor false; write one of them")
    return text.lower() in _TRUE


def _parse_int(text: str) -> int:
    if not re.fullmatch(r"-?(0|[1-9][0-9]{0,18})(\.0)?", text):
        raise InputError(f"{text[:80]!r} is not a whole number; write it like 30")
    return int(text.removesuffix(".0"))


def _size_or_none(text: str) -> int | None:
    return None if text == "0" else parse_size(text)


def _pod_threshold(text: str) -> Threshold | None:
    """Parses a threshold on a pod's use. One over 100% is kept, as no pod reaches it."""
    if (match := _PERCENTAGE.fullmatch(text)) and Fraction(match[1]) > 100:
        return Threshold(Fraction(match[1]) / 100, relative=True)
    return parse_threshold(text)


_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "enableRootfsPressureEviction": ("enabled", _parse_bool),
    "minimumImageFsFreeThreshold": ("min_free", parse_threshold),
    "minimumImageFsInodesFreeThreshold": ("min_inodes_free", parse_threshold),
    "podMinimumUsedThreshold": ("min_pod_use", _pod_threshold),
    "podMinimumInodesUsedThreshold": ("min_pod_inodes", _pod_threshold),
    "reclaimedQoSPodUsedPriorityThreshold": ("reclaimed_use", _pod_threshold),
    "reclaimedQoSPodInodesUsedPriorityThreshold": ("reclaimed_inodes", _pod_threshold),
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
    return [_configuration(each) for each in ours]


def settings_for(
    labels: Mapping[str, str], flags: PressureSettings, configurations: Sequence[QosConfiguration]
) -> PressureSettings:
    """Returns a node's settings: the flags, overridden by the best matching configuration.

    One that names the node comes first, and then one with a selector. Among equals the higher
    priority wins, and then the first. `labels` has the node's name under NODE_NAME.
    """
    matching = [each for each in configurations if matches(labels, each.selector)]
    best = max(matching, key=lambda c: (c.names_nodes, bool(c.selector), c.priority), default=None)
    notes: tuple[Note, ...] = ()
    if best and best.ignored:
        message = f"These parts of the {_KIND} are not carried out: {'; '.join(best.ignored)}."
        notes = (Note("not-carried-out", message),)
    return replace(flags, **{"enabled": False, "notes": notes, **(best.settings if best else {})})


def _configuration(document: dict[str, Any]) -> QosConfiguration:
    spec = _section(
        document, "spec", "nodeLabelSelector", "ephemeralSelector", "priority", "paused", "config"
    )
    config = _section(spec, "config", "evictionConfig")
    eviction = _section(config, "evictionConfig", "dryRun", _SECTION)
    settings, ignored = _plugin_settings(_section(eviction, _SECTION))
    ignored += [
        k[:80] for k in (*config, *eviction) if k not in ("evictionConfig", "dryRun", _SECTION)
    ]
    settings["dry_run"] = _is_dry_run(eviction.get("dryRun") or [])
    if held_back := _held_back_by(spec):
        settings["dry_run"] = True
        ignored.append(f"{held_back}, which makes it a dry run on every node")
    selector = _value(spec, "nodeLabelSelector", parse_selector) or ()
    ephemeral = _section(spec, "ephemeralSelector", "nodeNames", "lastDuration")
    if names := ephemeral.get("nodeNames"):
        if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise InputError("nodeNames takes a list of nodes; write it like [node-1]")
        selector = (Requirement(NODE_NAME, "In", tuple(names)),)
    if ephemeral.get("lastDuration"):
        ignored.append("lastDuration, so the object applies until you remove it")
    priority = _value(spec, "priority", _parse_int) or 0
    return QosConfiguration(selector, priority, settings, bool(names), tuple(ignored))


def _plugin_settings(section: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns the settings in rootfsPressureEvictionConfig, and what of it is not carried out."""
    settings, ignored = {}, []
    for key, text in section.items():
        if key not in _FIELDS:
            _check_unknown_field(key)
            ignored.append(key[:80])
        elif text not in (None, ""):
            name, parse = _FIELDS[key]
            try:
                settings[name] = _value(section, key, parse)
            except InputError:
                if not (key.endswith("Threshold") and _ADMITTED.fullmatch(str(text))):
                    raise
                ignored.append(f"{key}, as {text} is no usable amount")
    return settings, ignored


def _check_unknown_field(key: str) -> None:
    """Refuses a field that looks misspelt or misplaced, as ignoring it could evict more pods."""
    if key.lower() in ("dryrun", "nodelabelselector"):
        raise InputError(f"{key} does not belong under {_SECTION}; check its indentation")
    close = get_close_matches(key[:80], [*_FIELDS, *_OVERUSE_FIELDS], 1)
    if close and close[0] in _FIELDS:
        raise InputError(f"{key[:80]!r} is not a field of {_SECTION}; did you mean {close[0]}?")


def _held_back_by(spec: dict[str, Any]) -> str:
    """Names the field, if any, with which Katalyst keeps the object from some of its nodes."""
    if _value(spec, "paused", _parse_bool):
        return "paused"
    canary = _section(_section(spec, "updateStrategy"), "rollingUpdate").get("canary")
    return "" if canary in (None, "100%") else "canary"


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
