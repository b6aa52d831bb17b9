"""Connects straight to kubelets, with the API server's credentials."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

from yarl import URL

from trimtab.base.errors import InputError, SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access


class Kubelets(Client):
    """Reads from kubelets directly, with the API server's credentials and one TLS context.

    Unless `insecure` is set, a kubelet gets the credentials only after its certificate is verified.
    """

    def __init__(self, access: Access, ca_file: Path | None, insecure: bool) -> None:
        if access.impersonation:
            raise InputError(
                "kubelets ignore the kubeconfig's `as`, and would act as the real user; "
                "use --kubelet-route proxy"
            )
        # The kubeconfig's server name and its `insecure-skip-tls-verify` are about the API server.
        tls = replace(access.tls, server_name=None, insecure=insecure)
        if ca_file:
            tls = replace(tls, ca_file=ca_file, ca_data=None)
        super().__init__(replace(access, server="https://kubelet", tls=tls, proxy=None))
        # Thousands of idle connections would use up the process's files.
        self._headers["Connection"] = "close"

    def at(self, address: str, port: int) -> Self:
        """Returns a client for one kubelet, which works for as long as this one is open."""
        try:
            url = str(URL.build(scheme="https", host=address, port=port))
        except ValueError:
            raise SourceError(f"{address[:80]!r} is no address; check the Node's status") from None
        self._tls_options()  # so that the copies share one context
        one = copy.copy(self)
        one.url = one._where = url
        return one

    def _use_proxy(self, proxy: URL | None) -> None:
        """Uses no proxy, since one that leads out of a cluster does not reach its nodes."""
