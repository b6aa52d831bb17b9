"""Checks the operator's options before anything is reached, and builds what follows from them."""

import socket

from trimtab.cluster.client.kubeconfig import Access, load_access
from trimtab.features.recommend.workflow.request import read_request
from trimtab.features.record.options import RecordOptions
from trimtab.operator.options import FEATURES, OperatorOptions
from trimtab.operator.sizing.sizer import Sizer
from trimtab.usage.live.sampler import Sampling
from trimtab.usage.sources.prometheus.settings import read_backend_settings
from trimtab.usage.sources.recording.database import data_folder


class OperatorSettings:
    """Holds the options, and what several of the operator's controllers derive from them."""

    def __init__(self, options: OperatorOptions) -> None:
        options.check()
        self.options = options
        self.identity = options.identity or socket.gethostname()
        # Permission to act includes permission to report.
        self.allowed = frozenset(
            each for each in FEATURES if {each, each.removesuffix("-report")} & {*options.allow}
        )
        self.request = read_request(options)
        recording = {"source": options.source, "interval": f"{options.record_interval}ms"}
        self.live = RecordOptions(options.given | recording)
        Sampling.of(options), self.sizer()  # these refuse options that conflict

    def access(self) -> Access:
        """Loads new credentials. Each event loop needs its own, since they hold locks."""
        return load_access(self.options.kubeconfig, self.options.context)

    def sizer(self) -> Sizer:
        options = self.options
        backend, folder = read_backend_settings(options), data_folder(options.data_dir)
        return Sizer(self.access(), backend, folder, self.request, recorded=options.recorded)
