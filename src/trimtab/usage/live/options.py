"""What `top`, `record` and the Collector share: their options, and the way to a Feed."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import ClassVar

from trimtab.base.errors import InputError
from trimtab.base.option_table import LIVE_DEFAULTS, LiveOptions
from trimtab.base.values import Values, as_whole_number
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.fence import Fence
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.k8s.selectors import parse_selector
from trimtab.usage.live.feed import Feed
from trimtab.usage.live.model import LiveSource
from trimtab.usage.live.sampler import Sampler, Sampling


class LiveValues(Values):
    known: ClassVar[type] = LiveOptions
    defaults: ClassVar[Mapping[str, object]] = LIVE_DEFAULTS
    page = "top"

    def selector(self) -> str:
        self.optional("selector", parse_selector)
        return self.text("selector") or ""

    def sampling(self) -> Sampling:
        ca_file, insecure = self.path("kubelet_ca_file"), self.on("kubelet_insecure_tls")
        if ca_file and insecure:
            raise InputError("--kubelet-ca-file and --kubelet-insecure-tls conflict; keep one")
        return Sampling(
            route=self.choice("kubelet_route"),
            kubelet_port=self.optional("kubelet_port", lambda t: as_whole_number(t, 1, 65535)),
            kubelet_ca_file=ca_file,
            kubelet_insecure_tls=insecure,
        )


@asynccontextmanager
async def open_feed(
    values: LiveValues, preferred: Sequence[LiveSource], fence: Fence | None = None
) -> AsyncIterator[Feed]:
    """`preferred` is the order in which `--source auto` tries them."""
    source, sampling = values.choice("source"), values.sampling()
    access = load_access(values.path("kubeconfig"), values.text("context"))
    async with Client(access, fence) as client, Sampler(client, sampling) as sampler:
        yield Feed(sampler, preferred if source == "auto" else [source])
