"""The options of `trimtab operator`, all checked before anything is reached."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypedDict

from trimtab.base.errors import InputError
from trimtab.base.option_table import Duration, Texts
from trimtab.base.values import Values, as_positive_duration
from trimtab.cluster.client.kubeconfig import Access, load_access
from trimtab.features.recommend.workflow.request import Request, read_request
from trimtab.features.record.workflow import read_bounds
from trimtab.k8s.crds.policies import FEATURES
from trimtab.operator.addresses import as_listen, as_object_name
from trimtab.operator.options import DEFAULTS
from trimtab.operator.sizing.sizer import Sizer
from trimtab.usage.live.options import LiveValues
from trimtab.usage.sources.prometheus.options import read_backend_options
from trimtab.usage.sources.recording.database import data_folder

_LIVE = ("source", "retention", "max_size")
_SHARED = ("kubeconfig", "context", "data_dir")


class _OwnOptions(TypedDict, total=False):
    interval: Duration
    listen: str
    lease: str
    lease_duration: Duration
    identity: str
    allow: Texts
    record_interval: Duration


class _OwnValues(Values):
    known: ClassVar[type] = _OwnOptions
    defaults: ClassVar[Mapping[str, object]] = DEFAULTS
    page = "operator"


@dataclass(frozen=True)
class Configuration:
    interval: int
    listen: tuple[str, int]
    lease: tuple[str, str]
    lease_duration: int
    identity: str
    allowed: frozenset[str]
    request: Request
    history: Values
    live: LiveValues

    def access(self) -> Access:
        """A new one for each event loop, since credentials hold locks."""
        return load_access(self.live.path("kubeconfig"), self.live.text("context"))

    def sizer(self) -> Sizer:
        store, folder = read_backend_options(self.history), data_folder(self.history)
        recorded = self.history.on("recorded")
        return Sizer(self.access(), store, folder, self.request, recorded=recorded)


def read_configuration(options: Mapping[str, Any]) -> Configuration:
    rest = dict(options)
    own = _OwnValues({name: rest.pop(name, None) for name in _OwnOptions.__annotations__})
    live = {n: rest.pop(n) for n in options if n in _LIVE or n.startswith("kubelet_")}
    live |= {name: rest.get(name) for name in _SHARED}
    live |= {"interval": own.text("record_interval")}
    history = Values(rest)
    configuration = Configuration(
        own.one("interval", as_positive_duration),
        own.one("listen", as_listen),
        own.one("lease", as_object_name),
        own.one("lease_duration", as_positive_duration),
        own.text("identity") or socket.gethostname(),
        _allowed(own.words("allow")),
        read_request(history),
        history,
        LiveValues({**live, "source": live.get("source") or DEFAULTS["source"]}),
    )
    configuration.live.sampling(), configuration.live.choice("source")
    try:
        read_bounds(configuration.live)
    except InputError as error:
        raise InputError(str(error).replace("--interval", "--record-interval")) from None
    configuration.sizer()
    return configuration


def read_lease(text: str | None) -> tuple[str, str]:
    return _OwnValues({"lease": text}).one("lease", as_object_name)


def _allowed(words: list[str]) -> frozenset[str]:
    if unknown := [word for word in words if word not in FEATURES]:
        raise InputError(f"--allow: {unknown[0][:80]!r} is not one of {', '.join(FEATURES)}")
    return frozenset(each for each in FEATURES if {each, each.removesuffix("-report")} & {*words})
