"""Declares the options of `gate`."""

from trimtab.base.errors import InputError
from trimtab.base.options import Option, Options, Switch
from trimtab.base.values import (
    DIR,
    FILE,
    POSITIVE_DURATION,
    ValueType,
    as_number,
    choice,
    matching,
    text,
)
from trimtab.cluster.options import ClusterOptions, ConnectionOptions
from trimtab.usage.live.options import KubeletOptions

_KUBEMARK = ("gkekubemark", "kubemark")
_UNSUPPORTED = ("autopilot",)
_OTHERS = ("aks", "aws", "eks", "gce", "gke", "kcp", "kind", "local", "skeleton", "vsphere")
_PROVIDER = ValueType("NAME", choice(*sorted(_KUBEMARK + _UNSUPPORTED + _OTHERS)).parse)
_as_nodes = matching("[0-9]{1,7}", "a number of nodes; write it like 100", int)
_MOST_MARGIN_PERCENT = 10_000


def _as_margin(text: str) -> float:
    """Parses a share that may be over 100%: `400%` or `0.5`. A bare 5 is ambiguous, so refused."""
    number = text.strip().removesuffix("%")
    try:
        if number != text.strip():
            return as_number(number, 0, _MOST_MARGIN_PERCENT) / 100
        return as_number(number, 0, 0.999)
    except InputError:
        raise InputError(f"{text[:80]!r} is not a share; write it like 20% or 0.2") from None


_MARGIN = ValueType("SHARE", _as_margin, "str | float")


class CheckOptions(Options, title="Checks"):
    constraints = Option(FILE, "Usage budgets by [[NAMESPACE/]WORKLOAD/]CONTAINER.")
    within_requests = Switch("Fail if a container's 99th percentile is over its own request.")
    baseline = Option(FILE, "Fail on a regression against this earlier summary.")
    tolerance = Option(_MARGIN, "How far above the baseline is no regression.", "20%")
    allow_partial = Switch("Only warn of unreached nodes and unmatched usage budgets.")
    save = Option(FILE, "Also write the JSON summary here.")
    junit = Option(FILE, "Also write JUnit XML here.")
    markdown = Option(FILE, "Also write Markdown here.")


class BackgroundOptions(Options, title="Background sampling"):
    state = Option(
        DIR, "Where `start` leaves its state for `gather`.", ".trimtab-gate", keyword=False
    )
    max_duration = Option(POSITIVE_DURATION, "Stop after this long if never gathered.", "6h")


class _SamplingOptions(Options, title="Sampling"):
    namespace = ClusterOptions.namespace.variant("Measure its pods.", "kube-system")
    all_namespaces = ClusterOptions.all_namespaces.variant("Measure every pod.", keyword=True)
    period = Option(POSITIVE_DURATION, "The time between samples.", "60s")
    master_period = Option(POSITIVE_DURATION, "The same for masters, where it is shorter.", "10s")


class _Clusterloader2Options(Options, title="As in clusterloader2"):
    provider = Option(_PROVIDER, "kubemark samples processes over ssh; autopilot is skipped.")
    nodes = Option(
        ValueType("N", _as_nodes, "str | int"),
        "The node count, for templates and the mode. Default: counted.",
    )
    host = Option(text("HOST"), "kubemark's [USER@]HOST[:PORT]. Default: the first master.")
    ssh_config = Option(FILE, "In place of ~/.ssh/config.")


class GateOptions(
    BackgroundOptions,
    CheckOptions,
    ConnectionOptions,
    _SamplingOptions,
    KubeletOptions,
    _Clusterloader2Options,
):
    """The options of `gate run`, `gate start` and `gate gather`."""

    @property
    def kubemark(self) -> bool:
        return self.provider in _KUBEMARK

    @property
    def skipped(self) -> bool:
        return self.provider in _UNSUPPORTED


class GateInitOptions(Options, title="Options"):
    headroom = Option(_MARGIN, "How far above the 99th percentile a usage budget is set.", "50%")
