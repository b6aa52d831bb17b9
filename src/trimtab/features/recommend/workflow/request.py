"""What is asked, and how it is to be sized, from the options."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from trimtab.base import values as read
from trimtab.base.errors import InputError
from trimtab.base.resources import RESOURCES, Amounts, Resource, label
from trimtab.base.shares import parse_share
from trimtab.base.times import DAY, Span, format_duration
from trimtab.base.values import Values
from trimtab.features.recommend.logic.shards import parse_shard
from trimtab.features.recommend.logic.subjects import Selection, parse_workload
from trimtab.k8s.selectors import parse_selector
from trimtab.k8s.snapshot import Snapshot
from trimtab.sizing.settings import PARSERS, PRESETS, Risk, Settings
from trimtab.sizing.specification import parse_specifications

if TYPE_CHECKING:  # the first two load Numba, which the webhook does without
    from trimtab.features.recommend.logic.namespaces import Witness
    from trimtab.features.recommend.logic.report import ReportBuilder
    from trimtab.sizing.peers.crane_settings import CraneConfig

MAX_HISTORY = 400 * DAY


@dataclass(frozen=True)
class Request:
    selection: Selection
    history: int
    at: int | None
    settings: Settings
    job_label: str | None
    described: Mapping[str, Any]  # for the report
    witness: "Witness | None" = None

    def window(self, default_end: int) -> Span:
        """Both ends are included."""
        end = default_end if self.at is None else self.at
        return Span(max(0, end - self.history), end + 1)

    def builder(self, snapshot: Snapshot, window: Span) -> "ReportBuilder":
        from trimtab.features.recommend.logic.report import ReportBuilder

        return ReportBuilder(snapshot, self.selection, window, self.settings, self.witness)


def read_request(values: Values) -> Request:
    settings = _settings(values)
    history = values.one("history", read.as_positive_duration)
    if settings.crane and "history" not in values.given:
        history = max(history, settings.crane.history)
    if history > MAX_HISTORY:
        raise InputError(f"--history is over {format_duration(MAX_HISTORY)}; give a shorter one")
    selection = Selection(
        tuple(values.words("namespace")),
        values.optional("selector", parse_selector) or (),
        tuple(values.each("workloads", parse_workload)),
        shard=values.optional("shard", parse_shard),
    )
    job_label = values.text("group_jobs_by")
    if job_label and not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_./]*", job_label):
        raise InputError("--group-jobs-by takes a label's key, such as app.kubernetes.io/name")
    at = values.optional("at", read.as_time)
    return Request(
        selection, history, at, settings, job_label, _described(values, history, settings)
    )


def _settings(values: Values) -> Settings:
    def amounts(prefix: str) -> Amounts:
        return Amounts.of(
            lambda r: values.optional(f"{prefix}_{r}", functools.partial(read.as_amount, r))
        )

    minimum, maximum = amounts("min"), amounts("max")
    for resource in RESOURCES:
        most = maximum[resource]
        if most is not None and most < max(minimum[resource] or 0, 0.001):
            raise InputError(
                f"--max-{resource} is below the least {label(resource)} allowed; "
                f"raise it, or lower --min-{resource}"
            )
    try:
        chosen = [read.as_choice("resource", word) for word in values.words("resource")]
    except InputError as error:
        raise InputError(f"--resource: {error}") from None
    resources: tuple[Resource, ...] = tuple(r for r in RESOURCES if r in (chosen or RESOURCES))
    return Settings(
        strategy=values.choice("strategy"),
        risk=_risk(values),
        resources=resources,
        min_history=values.one("min_history", read.as_duration),
        minimum=minimum,
        maximum=maximum,
        min_change=values.one("min_change", parse_share),
        limits=values.choice("limits"),
        allow_qos_change=values.on("allow_qos_change"),
        oom_protection=values.on("oom_protection"),
        oom_bump_ratio=values.one("oom_bump_ratio", lambda text: read.as_number(text, 1, 10)),
        oom_history=values.optional("oom_history", read.as_duration),
        specification=values.optional("specification", parse_specifications),
        prices=_prices(values),
        crane=_crane(values),
        explicit=frozenset(values.given),
    )


def _prices(values: Values) -> Amounts:
    prices = Amounts.of(lambda resource: values.optional(f"{resource}_price", read.as_price))
    if (prices.cpu is None) != (prices.memory is None):
        missing = "cpu" if prices.cpu is None else "memory"
        raise InputError(f"money takes both prices; add --{missing}-price, which may be 0")
    return prices


def _risk(values: Values) -> Risk:
    chosen = {name: values.one(name, PARSERS[name]) for name in PARSERS if name in values.given}
    return replace(PRESETS[values.choice("preset")], **chosen)


def _crane(values: Values) -> "CraneConfig | None":
    files = values.each("crane_config", read.as_path)
    overrides = values.pairs("crane_setting", "cpu-request-percentile=0.95")
    if values.choice("strategy") == "crane":
        from trimtab.features.recommend.readers.crane_files import load_crane_config

        return load_crane_config(files, overrides)
    if (files or overrides) and "strategy" not in values.given:
        raise InputError("crane's settings apply only to its strategy; add --strategy crane")
    return None


def _described(values: Values, history: int, settings: Settings) -> dict[str, Any]:
    """Named one by one, so that no credential can slip into a report."""
    oom_history = settings.oom_history
    return {
        "strategy": settings.strategy,
        "cpu_risk": settings.risk.cpu_risk,
        "memory_risk": settings.risk.memory_risk,
        "horizon": format_duration(settings.risk.horizon),
        "history": format_duration(history),
        "namespace": values.words("namespace"),
        "selector": values.text("selector"),
        "workloads": values.each("workloads", str),
        "group_jobs_by": values.text("group_jobs_by"),
        "resource": list(settings.resources),
        "min_history": format_duration(settings.min_history),
        **{f"min_{resource}": settings.minimum[resource] for resource in RESOURCES},
        **{f"max_{resource}": settings.maximum[resource] for resource in RESOURCES},
        "min_change": settings.min_change,
        "limits": settings.limits,
        "allow_qos_change": settings.allow_qos_change,
        "oom_protection": settings.oom_protection,
        "oom_bump_ratio": settings.oom_bump_ratio,
        "oom_history": None if oom_history is None else format_duration(oom_history),
        "specification": values.text("specification"),
        "crane_setting": settings.crane.describe() if settings.crane else None,
        **{f"{resource}_price": settings.prices[resource] for resource in RESOURCES},
    }
