"""Defines the result of `top`."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.usage.live.model import LiveSource, LiveUsage

TOP_VERSION = 1


class TopRow(Struct, frozen=True, kw_only=True):
    """One row of `top`. Only nodes have `allocatable`; only pods `namespace`, `node`, `limits`."""

    name: str
    namespace: str | None = None
    node: str | None = None
    usage: LiveUsage | None  # None before its first reading
    requests: Amounts
    limits: Amounts | None = None
    allocatable: Amounts | None = None


class Top(Struct, frozen=True, kw_only=True):
    """Holds the result of `top`. Its JSON is the `-o json` output."""

    version: int = TOP_VERSION
    kind: Literal["nodes", "pods"]
    time: datetime
    source: LiveSource
    complete: bool
    notes: tuple[Note, ...]
    items: tuple[TopRow, ...]
