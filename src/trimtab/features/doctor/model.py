"""The result of `doctor`, whose JSON is its `-o json` output, and the facts that it rests on."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct

DIAGNOSIS_VERSION = 1

Verdict = Literal["ok", "warning", "failed", "skipped"]


class Check(Struct, frozen=True):
    """Programs may rely on `name`, `status` and `rbac`; the rest is for people."""

    name: str
    status: Verdict
    message: str
    details: tuple[str, ...] = ()
    fix: str | None = None
    rbac: dict[str, Any] | None = None  # a List of objects that `kubectl apply` takes


class Diagnosis(Struct, frozen=True, kw_only=True):
    version: int = DIAGNOSIS_VERSION
    ok: bool  # no check failed, so `recommend` can work
    checks: tuple[Check, ...]


class Metric(NamedTuple):
    name: str
    purpose: str
    found: bool


class PodContainer(NamedTuple):
    namespace: str
    pod: str
    container: str


class Sample(NamedTuple):
    """The latest usage series of some namespaces."""

    namespaces: tuple[str, ...]
    metrics: frozenset[str]
    last_seen: Mapping[PodContainer, int]
    interval: int | None  # the median time between samples
    duplicated: int  # containers
    duplicate_labels: tuple[str, ...]  # those in which the copies differ
