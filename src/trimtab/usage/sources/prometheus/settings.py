"""Reads the options that say where the metrics backend is, and how to query it."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from trimtab.base.errors import InputError
from trimtab.cluster.client.connections import server_url
from trimtab.cluster.client.credentials import Authorizer, BasicAuth, BearerToken, TokenFile
from trimtab.cluster.client.failures import SECRET_NAME, SecretValue
from trimtab.cluster.client.tls import Tls
from trimtab.usage.sources.options import PrometheusOptions
from trimtab.usage.sources.prometheus import managed
from trimtab.usage.sources.prometheus.client import QuerySettings
from trimtab.usage.sources.prometheus.connection import BackendLocation, Login
from trimtab.usage.sources.prometheus.discovery import Address
from trimtab.usage.sources.prometheus.naming import LABEL_NAME, ROLES
from trimtab.usage.sources.prometheus.schemes import NamingScheme, parse_scheme, with_built_in
from trimtab.usage.sources.prometheus.series import Matcher

_TENANT_HEADERS = ("X-Scope-OrgID", "THANOS-TENANT")
# Consoles show the address of one endpoint, or of the backend's own page.
_PAST_THE_PREFIX = re.compile(r"/(api/v1(/(query|query_range|read|write|remote_write))?|graph)/?$")
_CHOOSES_DATA = re.compile("tenant|org-?id|account-?id|project-?id|cluster", re.IGNORECASE)


@dataclass(frozen=True)
class BackendSettings:
    """All the options about the metrics backend and the cache, checked and parsed."""

    where: BackendLocation
    settings: QuerySettings
    cluster: tuple[Matcher, ...]
    label_names: dict[str, str]
    schemes: tuple[NamingScheme, ...]
    cache_dir: Path | None  # None bypasses the cache


def read_backend_settings(options: PrometheusOptions) -> BackendSettings:
    text = options.prometheus
    address = _address(text) if text else None
    url = address if isinstance(address, str) else ""
    route, login = options.route, _login(options, url)
    if route == "proxy" and not login.survives_proxy:
        raise InputError(
            "the service proxy passes on neither credentials nor TLS settings; "
            "use --route port-forward"
        )
    if url:
        login = replace(login, account=login.account + _account_in(url))
    location = BackendLocation(
        address, ("proxy", "port-forward") if route == "auto" else (route,), login
    )
    gentle, concurrency = options.gentle, options.concurrency
    settings = QuerySettings(
        options.read_method,
        1 if gentle else concurrency,
        gentle,
        options.prometheus_timeout / 1000,
        options.compress,
        _limits(options, url),
    )
    cluster = dict(options.cluster_label)
    names = dict(options.label_name)
    if not names.keys() <= set(ROLES):
        raise InputError(
            f"--label-name can name only {', '.join(ROLES)}; write it like pod=pod_name"
        )
    for name in (*cluster, *names.values()):
        if not LABEL_NAME.fullmatch(name):
            raise InputError(
                f"{name[:80]!r} is not a label's name; use letters, digits, _ and dots"
            )
    if not all(value.isprintable() for value in cluster.values()):
        raise InputError("--cluster-label holds a line break or control code; remove it")
    cache_dir = options.cache_dir or platformdirs.user_cache_path("trimtab")
    return BackendSettings(
        location,
        settings,
        tuple(Matcher(name, "=", value) for name, value in sorted(cluster.items())),
        names,
        with_built_in([parse_scheme(*each) for each in options.metric_scheme]),
        cache_dir if options.cache else None,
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


def _limits(options: PrometheusOptions, url: str) -> managed.StoreLimits:
    named = (options.managed_service, managed.service_at(url), options.sign_in)
    known = (managed.SERVICES[name] for name in named if name and name in managed.SERVICES)
    return next(known, managed.NO_LIMITS)


def _login(options: PrometheusOptions, url: str) -> Login:
    given = dict(options.prometheus_header)
    headers: dict[str, str] = {name: SecretValue(value) for name, value in given.items()}
    if tenant := options.tenant or "":
        headers |= dict.fromkeys(_TENANT_HEADERS, tenant)
    tls = Tls(
        ca_file=options.prometheus_ca,
        cert_file=options.prometheus_cert,
        key_file=options.prometheus_key,
        insecure=options.prometheus_insecure,
    )
    if tls.key_file and not tls.cert_file:
        raise InputError("--prometheus-key needs its certificate; add --prometheus-cert")
    choosing = sorted(
        (name, value)
        for name, value in headers.items()
        if _CHOOSES_DATA.search(name) and not SECRET_NAME.search(name)
    )
    account = repr((choosing, options.prometheus_username, options.sigv4_region))
    login = Login(headers, _authorizer(options), tls, account, tenant)
    if cloud := _cloud(options, url, login):
        from trimtab.usage.sources.prometheus.sign_in import CloudSignIn

        return replace(login, authorizer=CloudSignIn(cloud))
    return login


def _cloud(options: PrometheusOptions, url: str, login: Login) -> str | None:
    """Returns the cloud to sign in to. Unasked, a token goes only to its own verified host."""
    has_login = login.authorizer or "authorization" in map(str.lower, login.headers)
    if options.sign_in in managed.SERVICES:
        if has_login:
            raise InputError("--sign-in and the other credentials are two ways to log in; keep one")
        return str(options.sign_in)
    if options.sign_in == "none" or has_login or login.tls.insecure:
        return None
    return managed.sign_in_for(url)


def _authorizer(options: PrometheusOptions) -> Authorizer | None:
    ways = ("prometheus_token", "prometheus_token_file", "prometheus_username", "sigv4_region")
    given = [options.declared[name].flag for name in ways if options.parse(name, str)]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} are different ways to log in; keep one")
    password = options.prometheus_password
    if username := options.prometheus_username:
        return BasicAuth(username, password or "")
    if password:
        raise InputError("--prometheus-password needs a user; add --prometheus-username")
    if token := options.prometheus_token:
        return BearerToken(token)
    if path := options.prometheus_token_file:
        return TokenFile(path)
    if region := options.sigv4_region:
        if not re.fullmatch("[a-z0-9-]+", region):
            raise InputError("--sigv4-region is not a region's name; write it like eu-west-1")
        from trimtab.usage.sources.prometheus.sigv4 import SigV4

        return SigV4(region)
    return None
