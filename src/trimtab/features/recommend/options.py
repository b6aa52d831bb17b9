"""Declares the options of `recommend`, which the other commands that read history build on."""

import re

from trimtab.base.errors import InputError
from trimtab.base.money import parse_currency, parse_price
from trimtab.base.options import Option, Options, Repeated, Switch
from trimtab.base.times import parse_time
from trimtab.base.values import FILE, POSITIVE_DURATION, USAGE_FILE, ValueType, text
from trimtab.cluster.options import SELECTOR, ClusterOptions
from trimtab.sizing.options import SizingOptions
from trimtab.usage.sources.options import PrometheusOptions

FORMATS = ("table", "wide", "json", "yaml", "csv", "markdown", "html", "patch", "crane")

_KEY_PATTERN = r"(?:[A-Za-z0-9][-A-Za-z0-9.]{0,252}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62}"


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
_PRICE = ValueType("PRICE", parse_price, "str | float")
_TIME = ValueType("TIME", lambda text: parse_time(text.strip()), "str | float | datetime")


class SelectionOptions(Options, title="Selection"):
    workloads = Repeated(text("KIND/NAME"), "Only these workloads.", flag="")
    selector = Option(SELECTOR, "Only workloads with these labels.", short="-l")
    group_jobs_by = Option(text("LABEL"), "Size Jobs, or bare pods, by this label's value.")
    demo = Switch("Use a built-in, synthetic cluster.")
    from_file = Repeated(
        USAGE_FILE,
        "Read usage from CSV or Parquet, with no cluster. Write cpu=FILE or memory=FILE if the "
        "file does not say which it holds.",
        flag="--from",
    )
    from_timezone = Option(
        text("ZONE"), "The zone of a file's times that have none, like Europe/Berlin. Default: UTC."
    )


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
    currency = Option(
        ValueType("CODE", parse_currency), "The currency of the prices, such as USD or EUR."
    )


class RecommendOptions(
    ClusterOptions, SelectionOptions, WindowOptions, SizingOptions, ReportOptions, PrometheusOptions
):
    """Combines every option of a scan. A command that lacks some flags gets their defaults."""
