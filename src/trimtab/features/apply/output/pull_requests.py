"""Writes the text of a pull request, and says on the terminal what happens to the request."""

import re

from msgspec import structs

from trimtab.base.output.text import count, printable
from trimtab.base.resources import RESOURCES, Amounts
from trimtab.features.apply.logic.pull_requests.records import as_comment
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.model.pull_requests import RequestStep
from trimtab.features.apply.output.file_changes import headline, summary
from trimtab.features.recommend.logic.patches import tuned_change
from trimtab.features.recommend.logic.savings.prices import monthly_cost
from trimtab.features.recommend.model.report import Recommendation, Report, Savings
from trimtab.features.recommend.output.savings import requests_sentence

_FOOTER = (
    "---\n\ntrimtab keeps this request up to date, until someone pushes to its branch. Close it to "
    "decline: these workloads are then proposed again only after an OOM kill, or if you give the "
    "closed request another title."
)
_WITHDRAWN = (
    "trimtab closed this request, since its changes are no longer needed. That does not count as "
    "declining them."
)
_DONE = {"open": "Opened", "update": "Updated", "close": "Closed"}


def request_text(step: RequestStep, commit: str, longest: int) -> str:
    """Returns a request's text, which ends with its record and has at most `longest` bytes."""
    if step.action == "close":
        return f"{_WITHDRAWN}\n\n{as_comment(structs.replace(step.record, withdrawn=True))}"
    ending = f"\n{_FOOTER}\n\n{as_comment(structs.replace(step.record, commit=commit))}"
    return description(step, longest - len(ending)) + ending


def description(step: RequestStep, longest: int) -> str:
    """Returns the saving and the evidence, for fewer workloads if all of them would not fit."""
    saving = _saving(step)
    # The summary has the cores and bytes, so the saving adds something only if it has a price.
    has_price = any(
        step.report.settings.get(key) is not None for key in ("cpu_price", "price_list")
    )
    text = (saving if has_price else "") + summary(step.report, step.plan)
    shown = [each for each in step.plan.outcomes if each.state == "changed"]
    while len((text := _without_quick_actions(text)).encode()) >= longest:
        text = f"{saving}{headline(step.plan)} The whole account is too long for this page."
        if not shown:
            break
        names = {name for each in shown for name in each.files}
        part = FilePlan(tuple(f for f in step.plan.files if f.name in names), tuple(shown))
        text += f" What follows is about the first {count(len(shown), 'workload')}.\n\n"
        text += summary(step.report, part)
        shown = shown[: len(shown) * 2 // 3]
    return text.rstrip("\n") + "\n"


def _without_quick_actions(text: str) -> str:
    """Escapes a slash at the start of a line, which GitLab would run as a command."""
    return re.sub(r"(?m)^/", r"\\/", text)


def _saving(step: RequestStep) -> str:
    """States what this request saves, which is less than the report's total if it leaves some."""
    rows = [row for each in step.plan.outcomes if each.state == "changed" for row in each.rows]
    running = [row for row in rows if row.role != "init" and row.replicas]
    is_unknown = step.report.cluster.source == "file" and any(
        None in (row.current.requests.cpu, row.current.requests.memory) for row in running
    )
    if not running or is_unknown or tuned_change(rows):
        return ""

    def freed(some: list[Recommendation]) -> Amounts:
        return Amounts.of(
            lambda resource: sum(
                ((row.current.requests[resource] or 0) - (row.recommended.requests[resource] or 0))
                * (row.replicas or 0)
                for row in some
            )
        )

    costs = [monthly_cost(freed([row]), _prices(row, step.report)) for row in running]
    savings = Savings(
        requests=freed(running),
        monthly=None if None in costs else sum(filter(None, costs)),
        currency=step.report.savings.currency,
    )
    return f"**{requests_sentence(savings)}**\n\n"


def _prices(row: Recommendation, report: Report) -> Amounts:
    """Returns a row's prices of a core-hour and a GiB-hour, from the price list or the flags."""
    if row.share and row.share.prices is not None:
        return row.share.prices
    given = (report.settings.get(f"{resource}_price") for resource in RESOURCES)
    return Amounts(*(each if isinstance(each, int | float) else None for each in given))


def intention(step: RequestStep, base: str) -> str:
    """Says what is about to happen to a request that is opened, updated or closed."""
    which = step.request.url if step.request else f'the pull request "{step.name.title}"'
    how = f"from {step.name.branch} into {base}"
    how = "as it is no longer needed" if step.action == "close" else how
    return printable(f"This will {step.action} {which}, {how}.")


def result(step: RequestStep, url: str) -> str:
    return printable(f"{_DONE[step.action]} {url}") + "\n"
