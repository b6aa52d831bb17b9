"""A Report, with its Study if there is one, through the templates."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

import jinja2
import msgspec

from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import RESOURCES, label
from trimtab.base.times import format_duration, to_millis
from trimtab.features.recommend.logic import patches
from trimtab.features.recommend.model.backtest import ContainerBacktest
from trimtab.features.recommend.model.report import Report, Status
from trimtab.features.recommend.model.study import Detail, RowKey, Study
from trimtab.features.recommend.output import as_patch, backtest, explain, savings, wording
from trimtab.features.recommend.output.html import figures, packing, plots

ROWS_AT_FIRST = 50
_DETAILS_PER_PACK = 100  # opening a row unpacks only its neighbours
_LOSSES_AT_FIRST = 10


def render(source: Report | Study) -> str:
    study = source if isinstance(source, Study) else None
    report = source.report if isinstance(source, Study) else source
    charted = study and any(detail.charts for detail in study.details.values())
    library = packing.chart_library() if charted else None
    counts = Counter(row.status for row in report.containers)
    template = _templates().get_template("page.html")
    return template.render(
        report=report,
        study=study,
        statuses={status: counts[status] for status in get_args(Status) if counts[status]},
        backtested=_backtested(study) if study else [],
        window=[to_millis(report.window.start), to_millis(report.window.end)],
        packs=_packs(report, study),
        library=library,
    )


def _backtested(study: Study) -> list[ContainerBacktest]:
    return [
        ContainerBacktest(*key, detail.comparisons)
        for key, detail in sorted(study.details.items())
        if detail.comparisons
    ]


def _packs(report: Report, study: Study | None) -> Iterator[str]:
    """What each row shows when it is open, as packed JSON lists of markup."""
    macros: Any = _templates().get_template("detail.html").module
    patch_of: dict[RowKey, str] = {}
    for rows in patches.by_workload(report.containers):
        markup = macros.patch(report, rows, patches.plan_patch(rows))
        patch_of |= {RowKey.of(row): markup for row in rows}
    details = study.details if study else {}
    for start in range(0, len(report.containers), _DETAILS_PER_PACK):
        pack = [
            str(macros.detail(report, row, details.get(key, Detail()), patch_of[key], study))
            for row in report.containers[start : start + _DETAILS_PER_PACK]
            for key in [RowKey.of(row)]
        ]
        yield packing.pack(msgspec.json.encode(pack))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        name=name,
        printable=printable,
        counted=count,
        label=label,
        duration=format_duration,
        sentence=lambda text: text[:1].upper() + text[1:],
    )
    templates.globals.update(
        as_patch=as_patch,
        backtest=backtest,
        explain=explain,
        figures=figures,
        packing=packing,
        patches=patches,
        plots=plots,
        savings=savings,
        wording=wording,
        RESOURCES=RESOURCES,
        ROWS_AT_FIRST=ROWS_AT_FIRST,
        DETAILS_PER_PACK=_DETAILS_PER_PACK,
        LOSSES_AT_FIRST=_LOSSES_AT_FIRST,
    )
    return templates
