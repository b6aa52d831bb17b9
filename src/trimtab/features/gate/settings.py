"""The gate's options as typed values, all checked before anything is sampled."""

import re
from dataclasses import dataclass
from pathlib import Path

from trimtab.base import values as read
from trimtab.base.errors import InputError
from trimtab.features.gate.options import DEFAULTS, GateOptions
from trimtab.features.gate.readers.kubemark import Master, parse_master
from trimtab.usage.live.options import LiveValues
from trimtab.usage.live.sampler import Sampling

_KUBEMARK = ("kubemark", "gkekubemark")
_UNSUPPORTED = ("autopilot",)
_PROVIDERS = (
    *("aks", "aws", "eks", "gce", "gke", "kcp", "kind", "local", "skeleton", "vsphere"),
    *_KUBEMARK,
    *_UNSUPPORTED,
)
_MOST_EXTRA = 100


class GateValues(LiveValues):
    known, defaults, page = GateOptions, DEFAULTS, "gate"


@dataclass(frozen=True, kw_only=True)
class Probing:
    """What to sample, and how."""

    kubeconfig: Path | None
    context: str | None
    namespaces: tuple[str, ...]  # empty: all
    period: int
    master_period: int
    sampling: Sampling
    provider: str | None
    nodes: int | None
    host: Master | None
    ssh_config: Path | None

    @property
    def kubemark(self) -> bool:
        return self.provider in _KUBEMARK

    @property
    def skipped(self) -> bool:
        return self.provider in _UNSUPPORTED


def read_probing(values: GateValues) -> Probing:
    namespaces = [] if values.on("all_namespaces") else values.namespaces()
    if not namespaces and not values.on("all_namespaces"):
        raise InputError("--namespace is empty; name one, or use --all-namespaces")
    period = values.one("period", read.as_positive_duration)
    return Probing(
        kubeconfig=values.path("kubeconfig"),
        context=values.text("context"),
        namespaces=tuple(namespaces),
        period=period,
        master_period=min(period, values.one("master_period", read.as_positive_duration)),
        sampling=values.sampling(),
        provider=values.optional("provider", _provider),
        nodes=values.optional("nodes", _node_count),
        host=values.optional("host", parse_master),
        ssh_config=values.path("ssh_config"),
    )


def _provider(text: str) -> str:
    if (choice := text.strip().lower()) not in _PROVIDERS:
        raise InputError(f"{text[:80]!r} is not one of {', '.join(sorted(_PROVIDERS))}")
    return choice


def _node_count(text: str) -> int | None:
    if not re.fullmatch(r"[0-9]{1,7}", text.strip()):
        raise InputError(f"{text[:80]!r} is not a number of nodes; write it like 100")
    return int(text) or None  # as in clusterloader2, 0 asks for a count


def as_extra(text: str) -> float:
    """A share on top of something: `400%` or `0.5`. A bare 5 could mean either, so is refused."""
    number = text.strip().removesuffix("%")
    try:
        if number != text.strip():
            return read.as_number(number, 0, _MOST_EXTRA * 100) / 100
        return read.as_number(number, 0, 0.999)
    except InputError:
        raise InputError(f"{text[:80]!r} is not a share; write it like 20% or 0.2") from None
