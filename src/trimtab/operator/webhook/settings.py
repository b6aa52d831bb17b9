"""The options of `trimtab operator webhook`."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypedDict

from trimtab.base.errors import InputError
from trimtab.base.option_table import FilePath
from trimtab.base.values import Values
from trimtab.cluster.client.kubeconfig import Access, load_access
from trimtab.operator.addresses import as_listen, as_object_name
from trimtab.operator.options import DEFAULTS


class _Options(TypedDict, total=False):
    kubeconfig: FilePath
    context: str
    listen: str
    listen_tls: str
    secret: str
    configuration: str


class _Values(Values):
    known: ClassVar[type] = _Options
    defaults: ClassVar[Mapping[str, object]] = DEFAULTS
    page = "webhook"


class Configuration(NamedTuple):
    listen: tuple[str, int]
    listen_tls: tuple[str, int]
    secret: tuple[str, str]
    name: str  # of the MutatingWebhookConfiguration
    access: Access


def read_configuration(options: Mapping[str, Any]) -> Configuration:
    values = _Values(options)
    return Configuration(
        values.one("listen", as_listen),
        values.one("listen_tls", as_listen),
        values.one("secret", as_object_name),
        values.one("configuration", _as_name),
        load_access(values.path("kubeconfig"), values.text("context")),
    )


def _as_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.]*", text.strip()):
        raise InputError(f"{text[:80]!r} is not a name; write it like zz-trimtab-webhook")
    return text.strip()
