"""TODO"""

import re
from collections.abc import Sequence

from trimtab.base.output.text import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$]|^[-+=#]|(?<=\d)[.)](?=\s)|:(?=//)|(?<=www)\.")
_REFERENCE = re.compile(r"[@#](?=\w)")  # would notify a person or link an issue


def table(lines: Sequence[Sequence[str]], alignment: str) -> str:
    rule = ["---", *[alignment] * (len(lines[0]) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (lines[0], rule, *lines[1:]))


def folded(summary: str, body: str) -> str:
    return f"<details>\n<summary>{summary}</summary>\n\n{body}\n\n</details>" if body else ""


def code(text: str) -> str:
    """A code span has no escapes, so the two characters that could end it are spelled out."""
    return "`" + text.replace("`", r"\x60").replace("|", r"\x7c") + "`"


def escape(text: str) -> str:
    return _REFERENCE.sub(r"\g<0>&#8288;", _MARKUP.sub(r"\\\g<0>", printable(text).strip()))
