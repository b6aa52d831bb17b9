"""Defines the result of `doctor`, whose JSON is `-o json`, and the facts that its checks use."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from trimtab.base.resources import Resource

DIAGNOSIS_VERSION = 1

Verdict = Literal["ok", "warning", "failed", "skipped"]


class Check(Struct, frozen=True):
    """The result of one check. Programs may rely only on `name`, `status` and `rbac`."""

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
    context: str | None = None  # of the kubeconfig, if that could be read


class ExpectedMetric(NamedTuple):
    """A metric that the workloads should have, and whether the metrics backend has it."""

    name: str
    purpose: str
    found: bool


class PodContainer(NamedTuple):
    namespace: str
    pod: str
    container: str


class RecentUsage(NamedTuple):
    """A summary of the latest usage series of some namespaces."""

    namespaces: tuple[str, ...]
    metrics: frozenset[str]
    last_seen: Mapping[PodContainer, int]
    resources: Mapping[PodContainer, Collection[Resource]]  # those that each has series for
    interval: int | None  # the median time between samples
    duplicated: int  # how many containers are scraped more than once
    duplicate_labels: tuple[str, ...]  # the labels in which their series differ
