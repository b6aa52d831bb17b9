"""Turns the options into a ScanRequest: which workloads to size, over what window, and how."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from trimtab.base.errors import InputError
from trimtab.base.money import one_currency
from trimtab.base.resources import RESOURCES, Amounts, label
from trimtab.base.times import DAY, Span, format_duration
from trimtab.features.recommend.logic.selection import Selection, parse_shard, parse_workload
from trimtab.features.recommend.options import RecommendOptions
from trimtab.k8s.selectors import parse_selector
from trimtab.k8s.snapshot import Snapshot
from trimtab.sizing.options import SizingOptions
from trimtab.sizing.settings import PARSERS, PRESETS, Risk, Settings
from trimtab.sizing.specification import parse_specifications

if TYPE_CHECKING:  # the first two import the sizing code, which the webhook does without
    from trimtab.features.recommend.logic.namespaces import ProfileCallback, WorkloadCallback
    from trimtab.features.recommend.logic.report import PolicyLookup, ReportBuilder
    from trimtab.features.recommend.model.price_list import PriceList
    from trimtab.sizing.peers.crane_settings import CraneConfig

MAX_HISTORY = 400 * DAY


@dataclass(frozen=True)
class ScanRequest:
    """The workloads, window and sizing settings of a scan, for any source of history."""

    selection: Selection
    history: int
    at: int | None
    settings: Settings
    job_label: str | None
    described: Mapping[str, Any]  # the report's `settings`
    on_profile: "ProfileCallback | None" = None
    follows_policies: bool = False  # whether a scan of a cluster reads its Policies
    on_workload: "WorkloadCallback | None" = None
    group_by: str | None = None
    price_list: "PriceList | None" = None
    currency: str | None = None

    @property
    def group_annotation(self) -> str | None:
        """The key of the annotation that the report is grouped by, if it is grouped by one."""
        source, _, key = (self.group_by or "").partition(":")
        return key if source == "annotation" else None

    def window(self, default_end: int) -> Span:
        """Returns the span of history to read, up to and including --at or `default_end`."""
        end = default_end if self.at is None else self.at
        return Span(max(0, end - self.history), end + 1)

    def builder(
        self, snapshot: Snapshot, window: Span, policy_of: "PolicyLookup | None" = None
    ) -> "ReportBuilder":
        from trimtab.features.recommend.logic.report import ReportBuilder

        return ReportBuilder(
            snapshot,
            self.selection,
            window,
            self.settings,
            self.on_profile,
            policy_of,
            self.on_workload,
            self.price_list,
        )


def read_request(options: RecommendOptions) -> ScanRequest:
    settings = _settings(options)
    history = options.history
    if settings.crane and "history" not in options.given:
        history = max(history, settings.crane.history)
    if history > MAX_HISTORY:
        raise InputError(f"--history is over {format_duration(MAX_HISTORY)}; give a shorter one")
    selection = Selection(
        tuple(options.namespace),
        parse_selector(options.selector or ""),
        tuple(options.parse_each("workloads", parse_workload)),
        shard=options.parse("shard", parse_shard),
    )
    job_label = options.group_jobs_by
    if job_label and not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_./]*", job_label):
        raise InputError("--group-jobs-by takes a label's key, such as app.kubernetes.io/name")
    price_list = _price_list(options)
    currency = _currency(options, price_list)
    described = _described(options, history, settings) | {
        "price_list": price_list.digest if price_list else None,
        "currency": currency,
    }
    return ScanRequest(
        selection,
        history,
        options.at,
        settings,
        job_label,
        described,
        group_by=options.group_by,
        price_list=price_list,
        currency=currency,
    )


def _settings(options: RecommendOptions) -> Settings:
    minimum = Amounts(options.min_cpu, options.min_memory)
    maximum = Amounts(options.max_cpu, options.max_memory)
    for resource in RESOURCES:
        most = maximum[resource]
        if most is not None and most < max(minimum[resource] or 0, 0.001):
            raise InputError(
                f"--max-{resource} is below the least {label(resource)} allowed; "
                f"raise it, or lower --min-{resource}"
            )
    chosen = options.resource or RESOURCES
    return Settings(
        strategy=options.strategy,
        risk=_risk(options),
        resources=tuple(resource for resource in RESOURCES if resource in chosen),
        min_history=options.min_history,
        minimum=minimum,
        maximum=maximum,
        min_change=options.min_change,
        limits=options.limits,
        allow_qos_change=options.allow_qos_change,
        oom_protection=options.oom_protection,
        oom_bump_ratio=options.oom_bump_ratio,
        oom_history=options.oom_history,
        specification=options.parse("specification", parse_specifications),
        resize_heap=options.resize_heap,
        prices=_prices(options),
        crane=_crane(options),
        explicit=frozenset(options.given.keys() & SizingOptions.declared),
    )


def _prices(options: RecommendOptions) -> Amounts:
    prices = Amounts(
        *(each.hourly if each else None for each in (options.cpu_price, options.memory_price))
    )
    if (prices.cpu is None) != (prices.memory is None):
        missing = "cpu" if prices.cpu is None else "memory"
        raise InputError(f"money takes both prices; add --{missing}-price, which may be 0")
    return prices


def _price_list(options: RecommendOptions) -> "PriceList | None":
    if not options.price_list:
        return None
    from trimtab.features.recommend.readers.price_list import read_price_list  # loads Arrow

    return read_price_list(options.price_list)


def _currency(options: RecommendOptions, price_list: "PriceList | None") -> str | None:
    stated = {"--cpu-price": options.cpu_price, "--memory-price": options.memory_price}
    return one_currency(
        {flag: price.currency for flag, price in stated.items() if price}
        | {"--price-list": price_list.currency if price_list else None}
        | {"--currency": options.currency}
    )


def _risk(options: RecommendOptions) -> Risk:
    chosen = {name: getattr(options, name) for name in PARSERS if name in options.given}
    return replace(PRESETS[options.preset], **chosen)


def _crane(options: RecommendOptions) -> "CraneConfig | None":
    files, overrides = options.crane_config, dict(options.crane_setting)
    if options.strategy == "crane":
        from trimtab.features.recommend.readers.crane_files import load_crane_config

        return load_crane_config(files, overrides)
    if (files or overrides) and "strategy" not in options.given:
        raise InputError("crane's settings apply only to its strategy; add --strategy crane")
    return None


def _described(options: RecommendOptions, history: int, settings: Settings) -> dict[str, Any]:
    """Returns the report's `settings`. They are listed by name, so no credential can slip in."""
    oom_history = settings.oom_history
    return {
        "strategy": settings.strategy,
        "cpu_risk": settings.risk.cpu_risk,
        "memory_risk": settings.risk.memory_risk,
        "horizon": format_duration(settings.risk.horizon),
        "history": format_duration(history),
        "namespace": options.namespace,
        "selector": options.selector,
        "workloads": options.workloads,
        "group_jobs_by": options.group_jobs_by,
        "resource": list(settings.resources),
        "min_history": format_duration(settings.min_history),
        **{f"min_{resource}": settings.minimum[resource] for resource in RESOURCES},
        **{f"max_{resource}": settings.maximum[resource] for resource in RESOURCES},
        "min_change": settings.min_change,
        "limits": settings.limits,
        "allow_qos_change": settings.allow_qos_change,
        "resize_heap": settings.resize_heap,
        "oom_protection": settings.oom_protection,
        "oom_bump_ratio": settings.oom_bump_ratio,
        "oom_history": None if oom_history is None else format_duration(oom_history),
        "specification": options.specification,
        "crane_setting": settings.crane.describe() if settings.crane else None,
        **{f"{resource}_price": settings.prices[resource] for resource in RESOURCES},
    }
