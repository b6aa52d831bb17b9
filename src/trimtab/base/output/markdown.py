"""Writes GitHub Markdown in which users' text cannot become markup, a link or a mention."""

import re
from collections.abc import Sequence

from trimtab.base.output.text import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$]|^[-+=#]|(?<=\d)[.)](?=\s)|:(?=//)|(?<=www)\.")
# These would notify a person, or make a link. Forges look for them after undoing backslashes.
_REFERENCE = re.compile(r"[@#!](?=\w)|:(?=//)")


def table(lines: Sequence[Sequence[str]], alignment: str) -> str:
    """Formats a header and rows as a table. `alignment` applies to all columns but the first."""
    rule = ["---", *[alignment] * (len(lines[0]) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (lines[0], rule, *lines[1:]))


def collapsible(summary: str, body: str) -> str:
    return f"<details>\n<summary>{summary}</summary>\n\n{body}\n\n</details>" if body else ""


def code(text: str) -> str:
    """Formats text as a code span, spelling out the two characters that could end the span."""
    return "`" + text.replace("`", r"\x60").replace("|", r"\x7c") + "`"


def escape(text: str) -> str:
    return _REFERENCE.sub(r"\g<0>&#8288;", _MARKUP.sub(r"\\\g<0>", printable(text).strip()))
