"""Works out each node's settings from the options of `pressure` and an AdminQoSConfiguration."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

from trimtab.base.documents import read_documents
from trimtab.base.errors import InputError
from trimtab.features.pressure.logic import configuration
from trimtab.features.pressure.model import PressureSettings
from trimtab.features.pressure.options import PressureOptions
from trimtab.k8s.evictions import Loss

# This takes a node's labels, with its name under the key NODE_NAME.
SettingsByLabels = Callable[[Mapping[str, str]], PressureSettings]

_POD_THRESHOLDS = ("min_pod_use", "min_pod_inodes", "reclaimed_use", "reclaimed_inodes")
_FREE_THRESHOLDS = ("min_free", "min_inodes_free")


def read_node_settings(options: PressureOptions) -> SettingsByLabels:
    """Returns a function from a node's labels to its settings. It rereads --qos-config.

    With that file, the default thresholds do not apply.
    """
    path = options.qos_config
    free = (name for name in _FREE_THRESHOLDS if name in options.given or not path)
    thresholds: dict[str, Any] = {
        name: options.parse(name, configuration.parse_threshold)
        for name in (*free, *_POD_THRESHOLDS)
    }
    for name in set(_FREE_THRESHOLDS) & thresholds.keys() - options.given.keys():
        thresholds[name] = thresholds[name]._replace(default=True)
    losses: dict[Loss, bool] = {
        "bare-pod": options.force,
        "empty-dir": options.delete_emptydir_data,
    }
    flags = PressureSettings(
        **thresholds,
        min_disk=options.parse("min_disk", configuration.parse_size),
        grace_period=options.grace_period or None,
        top=options.top,
        hold=options.hold,
        max_age=options.max_age,
        skip_label=frozenset(options.skip_label),
        skip_annotation=frozenset(options.skip_annotation),
        allowed_losses=tuple(loss for loss, allowed in losses.items() if allowed),
    )
    if not path:
        return lambda labels: flags
    documents = read_documents(path, "the AdminQoSConfiguration")
    try:
        found = configuration.parse_configurations(documents)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return partial(configuration.settings_for, flags=flags, configurations=found)


def max_tainted_share(options: PressureOptions) -> Fraction:
    return options.parse("max_tainted", configuration.parse_percentage) or Fraction(0)


def node_names(options: PressureOptions) -> list[str]:
    """Returns the --node names. An empty name is refused, so that it cannot mean all nodes."""
    names = options.node or options.parse_each("node", str)
    for name in names:
        if not re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", name):
            raise InputError(f"--node: {name[:80]!r} is not a node's name; check it")
    return names


def missing_percent_warnings(options: PressureOptions) -> list[str]:
    """Returns a warning for each free-space threshold, such as `20`, that probably lacks a `%`."""
    texts = {options.declared[name].flag: getattr(options, name) for name in _FREE_THRESHOLDS}
    return [
        f"{flag} {text} is an amount; for a percentage write {text}%"
        for flag, text in texts.items()
        if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?", text)
    ]
