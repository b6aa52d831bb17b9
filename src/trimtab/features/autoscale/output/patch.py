"""Renders `autoscale tune -o patch`, as `recommend` renders the same rows."""

from trimtab.base.output.text import printable
from trimtab.features.autoscale.model import NOT_TUNED, TuneReport
from trimtab.features.recommend.model.report import tuned_report
from trimtab.features.recommend.output import as_patch


def render(report: TuneReport) -> str:
    rows = [row for each in report.autoscalers for row in each.containers]
    notes = tuple(note for note in report.notes if note.code != NOT_TUNED)
    text = as_patch.render(
        tuned_report(report.cluster, report.window, report.complete, notes, rows)
    )
    untuned = "".join(f"# {printable(n.message)}\n" for n in report.notes if n.code == NOT_TUNED)
    return f"{text}\n{untuned}" if untuned else text
