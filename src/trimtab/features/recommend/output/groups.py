"""Lays out a report's groups as a table, for the terminal and for Markdown."""

from trimtab.base.output import markdown
from trimtab.base.output.layout import BOLD, Terminal, width_of
from trimtab.base.output.text import name, printable
from trimtab.base.resources import GI, Resource
from trimtab.features.recommend.model.report import Group, Report
from trimtab.features.recommend.output import savings, wording

_UNITS: dict[Resource, tuple[str, int]] = {"cpu": ("cores", 1), "memory": ("GiB", GI)}


def title(report: Report) -> str:
    """Says what a report is grouped by, as in "By label team"."""
    return f"By {printable(report.group_by or 'group').replace(':', ' ', 1)}"


def unnamed(group_by: str | None) -> str:
    """Names the group that has no value. A real name with a space is quoted, so none is alike."""
    source = (group_by or "").partition(":")[0]
    return f"(no {source})" if source in ("label", "annotation") else "(not placed)"


def group_name(group: str | None, group_by: str | None) -> str:
    return unnamed(group_by) if group is None else name(group)


def terminal_lines(report: Report, terminal: Terminal) -> list[str]:
    """Returns the table of groups. A name that does not fit gets a line of its own."""
    if not report.groups:
        return []
    names = [title(report)]
    names += (group_name(each.name, report.group_by) for each in report.groups)
    figures = terminal.table([["", *cells] for cells in _figures(report)])
    room = terminal.width - len(figures[0])
    width = max((size for size in map(width_of, names) if size <= room), default=0)
    lines = []
    for label, cells, style in zip(names, figures, [BOLD, *[""] * len(report.groups)], strict=True):
        padding = width - width_of(label)
        own = [label + " " * padding + cells] if padding >= 0 else [label, " " * width + cells]
        lines += [terminal.paint(line, style) for line in own]
    return lines


def markdown_table(report: Report) -> str:
    if not report.groups:
        return ""
    names = [markdown.escape(title(report))]
    names += (
        unnamed(report.group_by) if each.name is None else markdown.code(name(each.name))
        for each in report.groups
    )
    lines = zip(names, _figures(report), strict=True)
    return markdown.table([[label, *map(_escaped, cells)] for label, cells in lines], "--:")


def _escaped(figure: str) -> str:
    return "-" * figure.startswith("-") + markdown.escape(figure.removeprefix("-"))


def _figures(report: Report) -> list[list[str]]:
    """Returns the header and each group's figures, without the column of names."""
    known = any(group.totals.current.cpu is not None for group in report.groups)
    priced = any(group.monthly is not None for group in report.groups)
    columns = ("now", "saved") if known else ("recommended",)
    header = [f"{unit} {column}" for unit, _ in _UNITS.values() for column in columns]
    currency = f" ({printable(report.savings.currency)})" if report.savings.currency else ""
    lines = [header + [f"worth a month{currency}"] * priced]
    for group in report.groups:
        cells = [_amount(group, resource, column) for resource in _UNITS for column in columns]
        monthly = wording.UNKNOWN
        if group.monthly is not None:
            monthly = savings.money(group.monthly, signed=True)
        lines.append(cells + [monthly] * priced)
    return lines


def _amount(group: Group, resource: Resource, column: str) -> str:
    now, then = group.totals.current[resource], group.totals.recommended[resource]
    saved = None if now is None or then is None else now - then
    value = {"now": now, "recommended": then, "saved": saved}[column]
    if value is None:
        return wording.UNKNOWN
    return f"{value / _UNITS[resource][1]:z,.2f}"
