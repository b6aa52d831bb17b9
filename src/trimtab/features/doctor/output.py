"""Renders a Diagnosis as a table, followed by the commands that grant missing RBAC permissions."""

from collections import Counter
from pathlib import Path

from trimtab.base.output.as_yaml import dump
from trimtab.base.output.kubectl import KubectlTarget
from trimtab.base.output.layout import BOLD, DIM, GREEN, RED, YELLOW, Terminal
from trimtab.base.output.text import count, printable
from trimtab.features.doctor.model import Check, Diagnosis

_MARKS = {
    "ok": ("ok", GREEN),
    "warning": ("warn", YELLOW),
    "failed": ("FAIL", RED),
    "skipped": ("skip", DIM),
}
_MARK_WIDTH = 6


def as_table(
    diagnosis: Diagnosis, *, width: int, color: bool, kubeconfig: Path | None = None
) -> str:
    apply = KubectlTarget(diagnosis.context, kubeconfig).command("apply", "-f", "-")
    terminal = Terminal(width, color)
    names = max(len(check.name) for check in diagnosis.checks) + 2
    lines = [line for check in diagnosis.checks for line in _row(check, names, terminal)]
    for check in diagnosis.checks:
        if check.rbac:  # at the margin, so that it can be pasted into a shell
            documents = "---\n".join(map(dump, check.rbac["items"]))
            heading = terminal.paint(f"# The fix for {check.name}", BOLD)
            lines += ["", heading, f"{apply} <<'EOF'\n{documents}EOF"]
    counts = Counter(check.status for check in diagnosis.checks)
    verdict = (
        "can work" if diagnosis.ok else f"cannot work: {count(counts['failed'], 'check')} failed"
    )
    warnings = f", with {count(counts['warning'], 'warning')}" if counts["warning"] else ""
    closing = f"trimtab recommend {verdict}{warnings}."
    return "\n".join([*lines, "", *terminal.wrap(closing, GREEN if diagnosis.ok else RED), ""])


def _row(check: Check, names: int, terminal: Terminal) -> list[str]:
    mark, style = _MARKS[check.status]
    margin = " " * (_MARK_WIDTH + names)
    first, *rest = terminal.wrap(printable(check.message), "", margin, margin)
    head = terminal.paint(mark.ljust(_MARK_WIDTH), style) + check.name.ljust(names)
    lines = [(head + first.removeprefix(margin)).rstrip(), *rest]
    for detail in check.details:
        lines += terminal.wrap(printable(detail), "", f"{margin}- ", f"{margin}  ")
    if check.fix:
        lines += terminal.wrap(f"Fix: {printable(check.fix)}", BOLD, margin, margin)
    return lines
