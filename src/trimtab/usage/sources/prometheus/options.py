"""Reads the options that say where the metrics backend is, and how to query it."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from trimtab.base import values as read
from trimtab.base.errors import InputError
from trimtab.base.option_table import flag_of
from trimtab.base.values import Values
from trimtab.cluster.client.connections import server_url
from trimtab.cluster.client.failures import SECRET_NAME, SecretValue
from trimtab.cluster.client.http import Authorizer, BasicAuth, BearerToken, Tls, TokenFile
from trimtab.usage.sources.prometheus.client import QuerySettings
from trimtab.usage.sources.prometheus.connection import BackendLocation, Login
from trimtab.usage.sources.prometheus.discovery import Address
from trimtab.usage.sources.prometheus.naming import LABEL_NAME, ROLES
from trimtab.usage.sources.prometheus.series import Matcher

MAX_CONCURRENCY = 64
_TENANT_HEADERS = ("X-Scope-OrgID", "THANOS-TENANT")
# Consoles show the address of one endpoint, or of the backend's own page.
_PAST_THE_PREFIX = re.compile(r"/(api/v1(/(query|query_range|read|write|remote_write))?|graph)/?$")
_CHOOSES_DATA = re.compile("tenant|org-?id|account-?id|project-?id|cluster", re.IGNORECASE)


@dataclass(frozen=True)
class BackendOptions:
    """All the options about the metrics backend and the cache, checked and parsed."""

    where: BackendLocation
    settings: QuerySettings
    cluster: tuple[Matcher, ...]
    label_names: dict[str, str]
    cache_dir: Path | None  # None bypasses the cache


def read_backend_options(values: Values) -> BackendOptions:
    text = values.text("prometheus")
    route, login = values.choice("route"), _login(values)
    if route == "proxy" and not login.survives_proxy:
        raise InputError(
            "the service proxy passes on neither credentials nor TLS settings; "
            "use --route port-forward"
        )
    address = _address(text) if text else None
    if isinstance(address, str):
        login = replace(login, account=login.account + _account_in(address))
    location = BackendLocation(
        address, ("proxy", "port-forward") if route == "auto" else (route,), login
    )
    gentle = values.on("gentle")
    concurrency = values.one("concurrency", lambda t: read.as_whole_number(t, 1, MAX_CONCURRENCY))
    settings = QuerySettings(
        values.choice("read_method"),
        1 if gentle else concurrency,
        gentle,
        values.one("prometheus_timeout", read.as_positive_duration) / 1000,
        values.on("compress"),
    )
    cluster = values.pairs("cluster_label", "cluster=prod")
    names = values.pairs("label_name", "pod=pod_name")
    if not names.keys() <= set(ROLES):
        raise InputError(
            f"--label-name can name only {', '.join(ROLES)}; write it like pod=pod_name"
        )
    for name in (*cluster, *names.values()):
        if not LABEL_NAME.fullmatch(name):
            raise InputError(f"{name[:80]!r} is not a label's name; use letters, digits and _")
    if not all(value.isprintable() for value in cluster.values()):
        raise InputError("--cluster-label holds a line break or control code; remove it")
    cache_dir = values.path("cache_dir") or platformdirs.user_cache_path("trimtab")
    return BackendOptions(
        location,
        settings,
        tuple(Matcher(name, "=", value) for name, value in sorted(cluster.items())),
        names,
        cache_dir if values.on("cache") else None,
    )


def _address(text: str) -> str | Address:
    if "://" not in text:
        return Address.parse(_PAST_THE_PREFIX.sub("", text.strip()))
    url = server_url(text, "--prometheus")
    prefix = _PAST_THE_PREFIX.sub("", url.raw_path)
    return str(url.with_path(prefix, encoded=True).with_query(url.query))


def _account_in(text: str) -> str:
    """Returns a URL's user and parameters, for the cache's key, since they may choose the data."""
    url = server_url(text)
    # A token may stand in the user's place.
    user = url.user if url.password else None
    return repr((user, [pair for pair in url.query.items() if not SECRET_NAME.search(pair[0])]))


def _login(values: Values) -> Login:
    given = values.pairs("prometheus_header", "'X-Name: value'", ":=")
    headers: dict[str, str] = {name: SecretValue(value) for name, value in given.items()}
    if tenant := values.text("tenant") or "":
        headers |= dict.fromkeys(_TENANT_HEADERS, tenant)
    tls = Tls(
        ca_file=values.path("prometheus_ca"),
        cert_file=values.path("prometheus_cert"),
        key_file=values.path("prometheus_key"),
        insecure=values.on("prometheus_insecure"),
    )
    if tls.key_file and not tls.cert_file:
        raise InputError("--prometheus-key needs its certificate; add --prometheus-cert")
    choosing = sorted(
        (name, value)
        for name, value in headers.items()
        if _CHOOSES_DATA.search(name) and not SECRET_NAME.search(name)
    )
    account = repr((choosing, values.text("prometheus_username"), values.text("sigv4_region")))
    return Login(headers, _authorizer(values), tls, account, tenant)


def _authorizer(values: Values) -> Authorizer | None:
    ways = ("prometheus_token", "prometheus_token_file", "prometheus_username", "sigv4_region")
    given = [name for name in ways if values.text(name)]
    if len(given) > 1:
        raise InputError(f"{' and '.join(map(flag_of, given))} are rival logins; keep one")
    password = values.text("prometheus_password")
    if username := values.text("prometheus_username"):
        return BasicAuth(username, password or "")
    if password:
        raise InputError("--prometheus-password needs a user; add --prometheus-username")
    if token := values.text("prometheus_token"):
        return BearerToken(token)
    if path := values.path("prometheus_token_file"):
        return TokenFile(path)
    if region := values.text("sigv4_region"):
        if not re.fullmatch("[a-z0-9-]+", region):
            raise InputError("--sigv4-region is not a region's name; write it like eu-west-1")
        from trimtab.usage.sources.prometheus.sigv4 import SigV4

        return SigV4(region)
    return None
