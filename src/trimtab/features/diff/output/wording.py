"""Words a Diff as plain sentences and table cells, which each format escapes and lays out."""

from trimtab.base.output.text import name, printable
from trimtab.base.resources import GI, RESOURCES, Amounts, Resource, describe
from trimtab.base.shares import format_share
from trimtab.features.diff.model import ContainerFinding, Diff, Exceeded, Figures, WorkloadDiff
from trimtab.features.recommend.output.groups import group_name
from trimtab.features.recommend.output.savings import money

Table = list[list[str]]  # the first row is the header

RULE = (
    "A part is positive where it lowered the total. Where requests and replicas both changed, the "
    "new requests count for today's pods, and the new replica count at the old requests."
)
RISK_RULE = (
    "Each figure is how often usage was above the new request since the resize, and then the risk "
    "asked for: a share of the time for CPU, and of days for memory."
)
NO_REGRESSIONS = "The reports show no new OOM kills, starvation or throttling."
_PARTS = {
    "before": "Requested before",
    "saved": "  saved by changed requests",
    "replicas": "  by changed replica counts",
    "added": "  by workloads that came",
    "removed": "  by workloads that went",
    "unknown": "  cannot be compared",
    "after": "Requested now",
    "available": "Still available to save",
}
_PRESENCE = {"added": "came", "removed": "went", "unknown": "unknown"}


def heading(diff: Diff) -> str:
    start, end = (f"{w.end:%Y-%m-%d %H:%M}" for w in (diff.window_before, diff.window_after))
    return f"Changes in {printable(diff.cluster.name)} from {start} to {end} UTC"


def headline(diff: Diff) -> str:
    """Says what changed requests alone have saved."""
    saved = diff.saved
    if not (saved.cpu or saved.memory or saved.monthly):
        return "Changed requests saved nothing."
    verb = "saved"
    if max(saved.cpu, saved.memory, saved.monthly or 0) <= 0:
        monthly = saved.monthly and -saved.monthly
        verb, saved = "added", Figures(abs(saved.cpu), abs(saved.memory), monthly)
    cores, gib = _amounts(saved)
    text = f"Changed requests {verb} {cores} cores and {gib} GiB"
    if saved.monthly is None:
        return f"{text}."
    return f"{text}: {money(saved.monthly, diff.currency, signed=True)} a month."


def totals(diff: Diff) -> Table:
    parts = {label: getattr(diff, part) for part, label in _PARTS.items()}
    if not any(each.presence == "unknown" for each in diff.workloads):
        del parts[_PARTS["unknown"]]
    rows = ([label, *_cells(diff, figures)] for label, figures in parts.items())
    return [["Total requests", *_units(diff)], *rows]


def groups(diff: Diff) -> Table:
    """Returns what each group saved by changed requests, and what it could still save."""
    units = _units(diff)
    rows = (
        [
            group_name(each.name, diff.group_by),
            *_cells(diff, each.saved),
            *_cells(diff, each.available),
        ]
        for each in diff.groups
    )
    header = [f"Saved by {printable(diff.group_by or 'group')}", *units]
    return [[*header, *(f"{unit.replace('a month', 'money')} to save" for unit in units)], *rows]


def workloads(diff: Diff) -> Table:
    """Returns each changed workload, with its pods and what an average pod requests."""
    rows = (
        [
            workload_name(each),
            _PRESENCE.get(each.presence) or _change(str(each.pods_before), str(each.pods_after)),
            *(_requests(r, each.pod_before, each.pod_after) for r in RESOURCES),
            *_cells(diff, each.saved)[2:],
        ]
        for each in diff.workloads
    )
    saved = ["saved"] * (diff.saved.monthly is not None)
    return [["Workload", "pods", "CPU a pod", "memory a pod", *saved], *rows]


def risks(diff: Diff) -> Table:
    rows = (
        [container_name(each), _duration(each.hours), exceeded(each.cpu), exceeded(each.memory)]
        for each in diff.risks
    )
    return [["Resized container", "seen", "CPU over", "memory over"], *rows]


def exceeded(outcome: Exceeded) -> str:
    """Words a risk as in "7% > 5%", with the risk that was asked for last."""
    if outcome.low is None or outcome.high is None:
        share = "unknown"
    else:
        share = "up to " * (outcome.low != outcome.high) + format_share(outcome.high)
    if outcome.asked is None:
        return share
    sign = {"held": "≤", "exceeded": ">", "unknown": "vs"}[outcome.verdict]
    return f"{share} {sign} {format_share(outcome.asked)}"


def workload_name(of: WorkloadDiff | ContainerFinding) -> str:
    """Names a workload, with its kind unless it is a Deployment, as kinds may share a name."""
    path = "/".join(map(name, filter(None, (of.cluster, of.namespace, of.workload))))
    return path if of.kind == "Deployment" else f"{path} ({name(of.kind)})"


def container_name(finding: ContainerFinding) -> str:
    return f"{workload_name(finding)} {name(finding.container)}"


def _units(diff: Diff) -> list[str]:
    return ["cores", "GiB", *["a month"] * (diff.saved.monthly is not None)]


def _cells(diff: Diff, figures: Figures) -> list[str]:
    if diff.saved.monthly is None:
        return _amounts(figures)
    monthly = figures.monthly
    return [
        *_amounts(figures),
        "unknown" if monthly is None else money(monthly, diff.currency, signed=True),
    ]


def _amounts(figures: Figures) -> list[str]:
    """Formats cores and GiB, with a third decimal where two would hide a change."""
    amounts = (figures.cpu, figures.memory / GI)
    return [f"{each:,.{3 if 0 < abs(each) < 0.005 else 2}f}" for each in amounts]


def _requests(resource: Resource, before: Amounts, after: Amounts) -> str:
    known = [each[resource] for each in (before, after) if each != Amounts()] or [None]
    old, new = (describe(resource, each) if each else "none" for each in (known[0], known[-1]))
    return _change(old, new)


def _change(old: str, new: str) -> str:
    return old if old == new else f"{old} → {new}"


def _duration(hours: float | None) -> str:
    if not hours:
        return "-"
    return f"{hours / 24:.0f}d" if hours >= 48 else f"{hours:.3g}h"
