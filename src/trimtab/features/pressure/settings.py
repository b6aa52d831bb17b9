"""The options of `pressure`, and the settings that they and a file give each node."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any, ClassVar, TypedDict

from trimtab.base.documents import read_documents
from trimtab.base.errors import InputError
from trimtab.base.option_table import LIVE_DEFAULTS, Duration, FilePath, Texts, flag_of
from trimtab.base.times import SECOND
from trimtab.base.values import as_duration
from trimtab.features.pressure.logic.configuration import parse_configurations, settings_for
from trimtab.features.pressure.logic.thresholds import parse_percentage, parse_size, parse_threshold
from trimtab.features.pressure.model import Settings
from trimtab.features.pressure.options import DEFAULTS
from trimtab.usage.live.options import LiveValues

Policy = Callable[[Mapping[str, str]], Settings]  # from a node's labels

_THRESHOLDS = ("min_pod_use", "min_pod_inodes", "reclaimed_use", "reclaimed_inodes")
_FREE = ("min_free", "min_inodes_free")
_ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:]+)\]|([-\w.]*)):)?([0-9]{1,5})", re.ASCII)


class PressureOptions(TypedDict, total=False):
    kubeconfig: FilePath
    context: str
    kubelet_route: str
    kubelet_port: str
    kubelet_ca_file: FilePath
    kubelet_insecure_tls: bool
    node: Texts
    watch: bool
    refresh: Duration
    metrics_address: str

    qos_config: FilePath
    min_free: str
    min_inodes_free: str
    min_disk: str
    max_age: Duration
    hold: Duration
    max_tainted: str
    min_pod_use: str
    min_pod_inodes: str
    reclaimed_use: str
    reclaimed_inodes: str
    top: str
    grace_period: str
    skip_label: Texts
    skip_annotation: Texts


class PressureValues(LiveValues):
    known: ClassVar[type] = PressureOptions
    defaults: ClassVar[Mapping[str, object]] = {**LIVE_DEFAULTS, **DEFAULTS}
    page = "pressure"

    def nodes(self) -> list[str]:
        """An empty --node, as from an unset variable, must not come to mean all of them."""
        names = self.words("node") or self.each("node", str)
        for name in names:
            if not re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", name):
                raise InputError(f"--node: {name[:80]!r} is not a node's name; check it")
        return names

    def doubts(self) -> list[str]:
        """A threshold that lost its % is valid, and would never be met."""
        texts = {name: (self.text(name) or "").strip() for name in _FREE}
        return [
            f"{flag_of(name)} {text} is an amount; for a percentage write {text}%"
            for name, text in texts.items()
            if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?", text)
        ]

    def most_tainted(self) -> Fraction:
        return self.one("max_tainted", parse_percentage)

    def metrics_address(self) -> tuple[str, int] | None:
        address = self.one("metrics_address", as_address)
        return address if address[0] else None

    def policy(self) -> Policy:
        """Reads the file afresh. The default thresholds are only for when there is none."""
        path = self.path("qos_config")
        free = (name for name in _FREE if name in self.given or not path)
        thresholds: dict[str, Any] = {
            name: next(iter(self.each(name, parse_threshold)), None)
            for name in (*free, *_THRESHOLDS)
        }
        flags = Settings(
            **thresholds,
            min_disk=self.optional("min_disk", parse_size),
            grace_period=self.optional("grace_period", _as_seconds) or None,
            top=self.one("top", _as_count),
            hold=self.one("hold", as_duration),
            max_age=self.one("max_age", as_duration),
            skip_label=self._keys("skip_label"),
            skip_annotation=self._keys("skip_annotation"),
        )
        if not path:
            return lambda labels: flags
        documents = read_documents(path, "the AdminQoSConfiguration")
        try:
            found = parse_configurations(documents)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return partial(settings_for, flags=flags, configurations=found)

    def _keys(self, name: str) -> frozenset[str]:
        """KEY=VALUE would match nothing, and so spare nobody."""
        if any("=" in each for each in self.words(name)):
            raise InputError(f"{flag_of(name)} takes only a key; leave out the value")
        return frozenset(self.words(name))


def _as_count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text.strip()):
        raise InputError(f"{text[:80]!r} is not a number of pods; write it like 3")
    return int(text)


def _as_seconds(text: str) -> int:
    """A bare number is seconds, as for kubectl."""
    return -(-as_duration(text + "s" * text[-1:].isdecimal()) // SECOND)


def as_address(text: str) -> tuple[str, int]:
    if text.strip().lower() == "off":
        return "", 0
    if not (match := _ADDRESS.fullmatch(text.strip())) or int(match[3]) > 65535:
        raise InputError(f"{text[:80]!r} is not an address; write it like 0.0.0.0:9464, or off")
    return match[1] or match[2] or "127.0.0.1", int(match[3])
