"""Renders a Diff as one offline HTML file, with the shell and the styles of the report's page."""

from msgspec import structs

from trimtab.features.diff.model import Breakdown, Diff, GroupDiff
from trimtab.features.diff.output import wording
from trimtab.features.recommend.output.groups import group_name
from trimtab.features.recommend.output.html import document


def render(diff: Diff) -> str:
    template = document.templates(__package__).get_template("diff.html")
    return template.render(
        diff=diff,
        wording=wording,
        group_name=group_name,
        exceeded=_exceeded(diff),
        totals_of=lambda group: _totals_of(diff, group),
        **document.inlined(("page.css", "records.css", "print.css"), ("theme.js",)),
    )


def _totals_of(diff: Diff, group: GroupDiff) -> wording.Table:
    """Returns the table of totals with one group's figures."""
    parts = {part: getattr(group, part) for part in Breakdown.__struct_fields__}
    return wording.totals(structs.replace(diff, **parts))


def _exceeded(diff: Diff) -> set[tuple[int, int]]:
    """Returns the row and column of each exceeded risk in the table of risks."""
    return {
        (row, column)
        for row, each in enumerate(diff.risks)
        for column, outcome in enumerate((each.cpu, each.memory), start=2)
        if outcome.verdict == "exceeded"
    }
