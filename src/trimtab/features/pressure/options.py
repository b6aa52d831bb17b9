"""Declares the options of `pressure`. The amounts are parsed in settings.py."""

import re

from trimtab.base.errors import InputError
from trimtab.base.options import Option, Options, Switch, Words
from trimtab.base.times import SECOND
from trimtab.base.values import (
    DURATION,
    FILE,
    INT_OR_STRING,
    SHARE,
    ValueType,
    integer,
    matching,
    string,
    text,
)
from trimtab.cluster.guard.options import GuardOptions
from trimtab.cluster.options import ConnectionOptions
from trimtab.usage.live.options import CollectorOptions, KubeletOptions


def as_address(text: str) -> tuple[str, int] | None:
    """Parses [HOST:]PORT, an address to listen on. It returns None for `off`."""
    if text.strip().lower() == "off":
        return None
    pattern = r"(?:(?:\[([0-9a-fA-F:]+)\]|([-\w.]*)):)?([0-9]{1,5})"
    if not (match := re.fullmatch(pattern, text.strip(), re.ASCII)) or int(match[3]) > 65535:
        raise InputError(f"{text[:80]!r} is not an address; write it like 0.0.0.0:9464, or off")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def _as_seconds(text: str) -> int:
    """Parses a duration into whole seconds. A bare number is seconds, as for kubectl."""
    return -(-DURATION.parse(text + "s" * text[-1:].isdecimal()) // SECOND)


_AMOUNT = ValueType("AMOUNT", str.strip, schema=INT_OR_STRING)
_PERCENT = ValueType("PERCENT", str, schema=SHARE.schema)
_SECONDS = DURATION._replace(parse=_as_seconds)
_as_pods = matching("[1-9][0-9]{0,5}", "a number of pods; write it like 3", int)
_PODS = ValueType("N", _as_pods, schema=integer(1))
# KEY=VALUE would match nothing, and so spare no pod.
_KEY = ValueType("KEY", str, schema=string(317)).where(
    lambda key: "=" not in key, "it takes only a key; leave out the value"
)


class _ThresholdOptions(Options, title="Pressure"):
    qos_config = Option(FILE, "An AdminQoSConfiguration. Its fields override the flags.")
    # The default is ahead of the kubelet's own 15%. See also logic/reclaim.py.
    min_free = Option(_AMOUNT, "Less is pressure: 10%, 50Gi, or 0% for never.", "20%", policy=True)
    min_inodes_free = Option(_AMOUNT, "The same for inodes.", "20%", policy=True)
    min_disk = Option(_AMOUNT, "A smaller filesystem is never under pressure.", policy=True)
    max_age = Option(DURATION, "Older figures are not acted on.", "2m", policy=True)
    hold = Option(DURATION, "How long the taint outlasts the pressure.", "5m", policy=True)
    max_tainted = Option(_PERCENT, "Of the cluster's nodes, but at least one.", "25%", policy=True)


class _VictimOptions(Options, title="Victims"):
    min_pod_use = Option(_AMOUNT, "Spare pods that use fewer bytes.", policy=True)
    min_pod_inodes = Option(_AMOUNT, "The same for inodes.", policy=True)
    reclaimed_use = Option(_AMOUNT, "Reclaimed pods that use more bytes go first.")
    reclaimed_inodes = Option(_AMOUNT, "The same for inodes.")
    top = Option(_PODS, "The most to evict from a node at once.", "1", policy=True)
    grace_period = Option(_SECONDS, "For victims to stop in. Default: each pod's own.", policy=True)
    skip_label = Words(
        _KEY, "Spare pods that have a label with one of these keys.", policy="skipLabels"
    )
    skip_annotation = Words(_KEY, "The same for annotations.", policy="skipAnnotations")
    force = Switch("Also evict pods that no controller would replace.", policy=True)
    delete_emptydir_data = Switch(
        "Also evict pods with an emptyDir, and lose its data.", policy=True
    )


class PressureOptions(
    _ThresholdOptions, _VictimOptions, GuardOptions, ConnectionOptions, KubeletOptions, title="Run"
):
    # It is only a flag, so that no variable or config file turns a plan into evictions.
    apply = Switch("Evict, and with --watch taint. Without it, only show the plan.", flag_only=True)
    watch = Switch("Go on until interrupted, and serve metrics.", short="-w")
    refresh = CollectorOptions.refresh.variant("The time between readings of the disks.")
    metrics_address = Option(
        ValueType("ADDRESS", as_address), "HOST:PORT, or off.", "127.0.0.1:9464"
    )
    node = Words(text("NAME"), "Only this node.")
