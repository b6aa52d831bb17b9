"""The options of `autoscale` as typed values."""

import re
from collections.abc import Mapping
from typing import ClassVar

from trimtab.base import option_table as shared
from trimtab.base import values as read
from trimtab.base.errors import InputError
from trimtab.base.shares import parse_share
from trimtab.base.values import Values
from trimtab.features.autoscale.options import DEFAULTS, SOURCES, AutoscaleOptions
from trimtab.sizing.hpa.metrics import HpaFlags

_NAME = "[a-z0-9][-a-z0-9]{0,62}"


class AutoscaleValues(Values):
    known: ClassVar[type] = AutoscaleOptions
    defaults: ClassVar[Mapping[str, object]] = {**shared.DEFAULTS, **DEFAULTS}
    page = "autoscale"

    def controller(self) -> HpaFlags:
        return HpaFlags(
            self.one("hpa_tolerance", parse_share),
            self.one("hpa_downscale_window", read.as_duration),
            self.one("hpa_sync_period", read.as_positive_duration),
        )

    def source(self) -> str:
        return self.one("source", _as_source)

    def heapster(self) -> tuple[str, str]:
        return (
            self.one("heapster_namespace", lambda text: _matching(_NAME, text, "kube-system")),
            self.one(
                "heapster_service",
                lambda text: _matching(rf"(https?:)?{_NAME}(:{_NAME})?", text, "heapster:8082"),
            ),
        )


def _as_source(text: str) -> str:
    source = text.strip().lower()
    if source not in (*SOURCES, "auto"):  # as `top` has it, in a shared config file
        raise InputError(f"{text[:80]!r} is not one of {', '.join(SOURCES)}")
    return SOURCES[0] if source == "auto" else source


def _matching(pattern: str, text: str, example: str) -> str:
    if not re.fullmatch(pattern, text.strip()):
        raise InputError(f"{text[:80]!r} is not a name; write it like {example}")
    return text.strip()
