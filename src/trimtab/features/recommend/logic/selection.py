"""Selects the workloads that a command covers, by namespace, label, name and shard."""

import hashlib
import re
from dataclasses import dataclass

from trimtab.base.errors import InputError
from trimtab.features.recommend.model.report import Shard
from trimtab.k8s.selectors import matches
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Requirement, Workload

_SHORT_KINDS = {"deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "cj": "cronjob"}
_SHORT_KINDS |= {"rs": "replicaset", "po": "pod", "ro": "rollout", "rc": "replicationcontroller"}


def parse_workload(text: str) -> Owner:
    kind, _, name = text.partition("/")
    if not kind or not name:
        raise InputError(f"{text[:80]!r} is not KIND/NAME; write it like deployment/api")
    kind = kind.partition(".")[0].lower()
    return Owner(_SHORT_KINDS.get(kind, kind), name)


def is_named(workload: Workload, name: Owner) -> bool:
    """Whether a name refers to the workload, its patch's target or its Flagger primary."""
    target = workload.target
    keys = workload.key, workload.primary, Owner(target.kind, target.name) if target else None
    return any(refers_to(name, key) for key in keys if key)


def refers_to(typed: Owner, key: Owner) -> bool:
    """Whether a KIND/NAME that the user typed refers to this object. The kind may be plural."""
    kind = key.kind.partition(".")[0].lower()
    return typed.name == key.name and typed.kind in (kind, f"{kind}s", f"{kind}es")


@dataclass(frozen=True)
class Selection:
    """The workloads that the user asked about. An empty field excludes nothing."""

    namespaces: tuple[str, ...] = ()
    labels: tuple[Requirement, ...] = ()
    names: tuple[Owner, ...] = ()
    scaled_only: bool = False  # those that have an HPA
    shard: Shard | None = None

    def in_shard(self, namespace: str) -> bool:
        return not self.shard or shard_of(namespace, self.shard.count) in self.shard.indexes

    def allows(self, namespace: str, key: Owner) -> bool:
        """Whether the namespaces and names allow a workload that has no other name than `key`."""
        return (not self.namespaces or namespace in self.namespaces) and (
            not self.names or any(refers_to(name, key) for name in self.names)
        )

    def of(self, namespace: Namespace) -> list[Workload]:
        """Returns the selected workloads of a namespace, ignoring `shard`."""
        if self.namespaces and namespace.name not in self.namespaces:
            return []
        return [
            workload
            for workload in namespace.workloads
            if matches(workload.labels, self.labels)
            and (workload.autoscalers or not self.scaled_only)
            and (not self.names or any(is_named(workload, name) for name in self.names))
        ]


MOST_SHARDS = 10_000


def parse_shard(text: str) -> Shard:
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)):
        raise InputError(f"{text[:80]!r} is not I/N; write it like 0/4")
    index, count = map(int, match.groups())
    if not 1 <= count <= MOST_SHARDS:
        raise InputError(f"{count} shards cannot be; give from 1 to {MOST_SHARDS:,}")
    if index >= count:
        raise InputError(f"shards count from 0; give one from 0/{count} to {count - 1}/{count}")
    return Shard(indexes=(index,), count=count)


def shard_of(namespace: str, count: int) -> int:
    """Returns a namespace's shard index. Never change the hash: releases must agree on it."""
    digest = hashlib.sha256(namespace.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) % count
