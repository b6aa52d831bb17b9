"""Declares the options of `recommend`, which the other commands that read history build on."""

import re

from trimtab.base.errors import InputError
from trimtab.base.options import Option, Options, Repeated, Switch
from trimtab.base.times import HOURS_A_MONTH, parse_time
from trimtab.base.values import FILE, POSITIVE_DURATION, ValueType, as_number, text
from trimtab.cluster.options import SELECTOR, ClusterOptions
from trimtab.sizing.options import SizingOptions
from trimtab.usage.sources.options import PrometheusOptions

FORMATS = ("table", "wide", "json", "yaml", "csv", "markdown", "html", "patch", "crane")

_CURRENCY = r"(?:(?:[A-Z]{0,2}[$€£¥₹₩]|[A-Z]{3}|usd|eur|gbp)\s*)?"
_PRICE_PATTERN = (
    rf"{_CURRENCY}(?P<number>(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*{_CURRENCY}"
    r"(?i:(?:/|per)\s*(?:(?:core|v?cpu|gib?)[-/ ])?(?:h|hr|hour|(?P<month>mo|month)))?"
)
_HIGHEST_PRICE = 1e9
_KEY_PATTERN = r"(?:[A-Za-z0-9][-A-Za-z0-9.]{0,252}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62}"


def _as_price(text: str) -> float:
    """Parses a price such as 0.03, $0.03/h, 0,03 € or 22/month into a price by the hour."""
    if not (match := re.fullmatch(_PRICE_PATTERN, text.strip())):
        raise InputError(f"{text[:80]!r} is not a price; write it like 0.03, or 22/month")
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", number := match["number"]):
        raise InputError(f"the comma in {number} can be read two ways; use a point, or none")
    price = as_number(number.replace(",", "."), 0, _HIGHEST_PRICE)
    return price / HOURS_A_MONTH if match["month"] else price


def _as_grouping(text: str) -> str:
    """Parses namespace, label:KEY or annotation:KEY into its one spelling."""
    source, colon, key = (part.strip() for part in text.partition(":"))
    source = source.lower()
    if source == "namespace" and not colon:
        return source
    if source in ("label", "annotation") and re.fullmatch(_KEY_PATTERN, key):
        return f"{source}:{key}"
    raise InputError(
        f"{text[:80]!r} is not namespace, label:KEY or annotation:KEY; write it like label:team"
    )


_GROUPING = ValueType("WHAT", _as_grouping)
_PRICE = ValueType("PRICE", _as_price, "str | float")
_TIME = ValueType("TIME", lambda text: parse_time(text.strip()), "str | float | datetime")


class SelectionOptions(Options, title="Selection"):
    workloads = Repeated(text("KIND/NAME"), "Only these workloads.", flag="")
    selector = Option(SELECTOR, "Only workloads with these labels.", short="-l")
    group_jobs_by = Option(text("LABEL"), "Size Jobs, or bare pods, by this label's value.")
    demo = Switch("Use a built-in, synthetic cluster.")
    from_file = Option(FILE, "Read usage from CSV or Parquet, with no cluster.", flag="--from")


class WindowOptions(Options, title="Window"):
    history = Option(POSITIVE_DURATION, "How much history to read.", "14d")
    at = Option(_TIME, "Where the history ends, in RFC 3339 or Unix seconds. Default: now.")
    warm_up = Option(
        POSITIVE_DURATION, "A backtest's history before its first decision. Default: a third."
    )


class ReportOptions(Options, title="Report"):
    """Declares the flags for groups, shards and prices, which `recommend` has."""

    group_by = Option(_GROUPING, "Sum the savings by namespace, label:KEY or annotation:KEY.")
    shard = Option(
        text("I/N"), "Only the namespaces of shard I, from 0, of N. See `trimtab merge`."
    )
    cpu_price = Option(_PRICE, "Of a core for an hour, to show savings in money.")
    memory_price = Option(_PRICE, "Of a GiB for an hour. Give both prices, or neither.")
    price_list = Option(FILE, "Read the prices of nodes, by instance and capacity type, from CSV.")
    currency = Option(text("CODE"), "The currency of the prices, such as USD or EUR.")


class RecommendOptions(
    ClusterOptions, SelectionOptions, WindowOptions, SizingOptions, ReportOptions, PrometheusOptions
):
    """Combines every option of a scan. A command that lacks some flags gets their defaults."""
