"""Declares the options that decide how containers are sized."""

from trimtab.base.options import Option, Options, Repeated, Switch, Words
from trimtab.base.times import DAY, HOUR
from trimtab.base.values import (
    CPU,
    DURATION,
    FILE,
    MEMORY,
    SHARE,
    ValueType,
    as_number,
    choice,
    pair,
    text,
)

_RISK = SHARE.where(
    lambda risk: risk >= 0.0001, "no history can show so low a risk; give 0.01% or more"
)
_HORIZON = DURATION.where(lambda time: HOUR <= time <= 90 * DAY, "give a horizon from 1h to 90d")
_RATIO = ValueType("RATIO", lambda text: as_number(text, 1, 10), "str | float")


class RiskOptions(Options, title="Risk"):
    cpu_risk = Option(_RISK, "The share of time with CPU above its request.", "5%", policy=True)
    memory_risk = Option(
        _RISK, "The share of days with memory above its request.", "2%", policy=True
    )
    horizon = Option(_HORIZON, "How long the figures must hold, from 1h to 90d.", "7d", policy=True)
    preset = Option(
        choice("careful", "balanced", "lean"),
        "Defaults for --cpu-risk, --memory-risk and --horizon.",
        "balanced",
        policy=True,
    )


class SizingOptions(RiskOptions, title="Sizing"):
    policies = Switch("Follow the cluster's Policies, where no option overrides them.", on=True)
    strategy = Option(
        choice("trimtab", "crane", "vpa", "krr"),
        "Whose estimate to start from.",
        "trimtab",
        policy=True,
    )
    resource = Words(
        choice("cpu", "memory"),
        "Change only these resources. Default: both.",
        policy="resources",
        schema={"minItems": 1, "maxItems": 2},
    )
    min_history = Option(
        DURATION,
        "With less history, lower nothing. Unless it is set, a full cut also needs a week.",
        "1d",
        policy=True,
    )
    min_cpu = Option(CPU, "The smallest CPU request.", "10m", policy="min.cpu")
    max_cpu = Option(CPU, "The largest CPU request, such as 2 or 500m.", policy="max.cpu")
    min_memory = Option(MEMORY, "The smallest memory request.", "32Mi", policy="min.memory")
    max_memory = Option(MEMORY, "The largest memory request, such as 4Gi.", policy="max.memory")
    min_change = Option(SHARE, "Leave a request that is closer than this.", "10%", policy=True)
    limits = Option(
        choice("raise", "keep", "fit"),
        "Raise limits that are too low, keep them all, or also lower them.",
        "raise",
        policy=True,
    )
    allow_qos_change = Switch("Let a Guaranteed pod become Burstable.", policy=True)
    resize_heap = Switch(
        "Change the heap of a JVM, Go or Node.js together with its memory.", policy=True
    )
    oom_protection = Switch("Raise memory after an OOM kill.", on=True)
    oom_bump_ratio = Option(_RATIO, "How far above the limit at which it was OOM-killed.", "1.2")
    oom_history = Option(DURATION, "How long an OOM kill counts. Default: the whole window.")
    specification = Option(text("LIST"), "Round up to a size such as 1c2g,2c4g, or `default`.")
    crane_config = Repeated(FILE, "crane's own settings file.")
    crane_setting = Repeated(
        pair("KEY=VALUE", "cpu-request-percentile=0.95"), "One of crane's settings."
    )
