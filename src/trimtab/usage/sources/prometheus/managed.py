"""Holds the hosts and documented limits of Google's and Azure's managed Prometheus, as data."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from yarl import URL

from trimtab.base.times import DAY, HOUR
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector


@dataclass(frozen=True)
class StoreLimits:
    """What a store cannot do that Prometheus can. The defaults are those of Prometheus."""

    name: str = ""  # of the managed service
    role: str = ""  # that may query it
    is_managed: bool = False  # it has only the query API, with none of other stores' parameters
    one_selector_per_list: bool = False  # /series takes only one `match[]` parameter
    regex_in_lists: bool = True  # /series accepts matchers with a regular expression
    keeps_case: bool = True  # replies keep the letter case of names and label values
    longest_list: int = sys.maxsize  # the time range of /series
    longest_query: int = sys.maxsize
    quota_seconds: float = 0  # the period over which it counts requests or bytes


NO_LIMITS = StoreLimits()
# cloud.google.com/stackdriver/docs/managed-prometheus/query-api-ui, and its promql-differences
GOOGLE = StoreLimits(
    "Google Cloud Managed Service for Prometheus",
    "Monitoring Viewer",
    is_managed=True,
    one_selector_per_list=True,
    quota_seconds=60,
)
# learn.microsoft.com/azure/azure-monitor/metrics/prometheus-api-promql, and its service limits
AZURE = StoreLimits(
    "Azure Monitor",
    "Monitoring Data Reader",
    is_managed=True,
    one_selector_per_list=True,
    regex_in_lists=False,
    keeps_case=False,
    longest_list=12 * HOUR - 2000,  # a request's ends are rounded outwards to whole seconds
    longest_query=31 * DAY,  # of 32, which must also hold the time that a query looks back
    quota_seconds=30,
)
SERVICES = {"google": GOOGLE, "azure": AZURE}
_HOSTS = {
    "google": re.compile(r"monitoring\.googleapis\.com"),
    "azure": re.compile(r"(?:[a-z0-9-]+\.)+(prometheus\.monitor\.azure\.(?:com|us|cn))"),
}


def service_at(url: str) -> str | None:
    """Returns the key in SERVICES of the service that owns the URL's host, if any does."""
    host = URL(url).host or ""
    return next((name for name, hosts in _HOSTS.items() if hosts.fullmatch(host)), None)


def sign_in_for(url: str) -> str | None:
    """Returns the cloud whose token may be sent to this URL without the user asking for that."""
    parsed = URL(url)
    has_login = parsed.user or parsed.password
    return service_at(url) if parsed.scheme == "https" and not has_login else None


def azure_audience(url: str) -> str:
    """Returns the resource that a token must be for, which differs in Azure's national clouds."""
    own = _HOSTS["azure"].fullmatch(URL(url).host or "")
    return f"https://{own[1] if own else 'prometheus.monitor.azure.com'}"


def regex_matchers(selector: Selector) -> list[Matcher]:
    return [each for each in selector.matchers if each.operator in ("=~", "!~")]


def without_regex(selector: Selector) -> Selector:
    """Returns a selector with no regular expression that matches at least the same series."""
    inexact = regex_matchers(selector)
    matchers = [each for each in selector.matchers if each not in inexact]
    for each in inexact:
        if each.operator == "=~" and re.fullmatch(r"[\w-]+", each.value):
            matchers.append(Matcher(each.label, "=", each.value))
        elif not passes({}, [each]):
            matchers.append(Matcher(each.label, "!=", ""))
    return selector._replace(matchers=tuple(matchers))


def passes(labels: Labels, regexes: Sequence[Matcher]) -> bool:
    """Whether a series passes these regex matchers. As in Azure, letter case does not count."""
    return all(
        bool(re.fullmatch(pattern, labels.get(label, ""), re.I | re.S)) == (operator == "=~")
        for label, operator, pattern in regexes
    )
