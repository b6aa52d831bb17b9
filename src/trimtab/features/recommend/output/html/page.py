"""Renders a Report or a Study as one HTML file, with its styles and scripts inlined."""

import base64
import functools
import gzip
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, get_args

import jinja2
import msgspec

from trimtab.base.times import to_millis
from trimtab.features.recommend.logic import patches
from trimtab.features.recommend.model.report import Report, Status
from trimtab.features.recommend.model.study import ContainerBacktest, RowEvidence, RowKey, Study
from trimtab.features.recommend.output import as_patch, backtest, explain, heaps, savings, wording
from trimtab.features.recommend.output.html import document, figures, selection

ROWS_AT_FIRST = 50
_DETAILS_PER_PACK = 100  # opening a row decompresses only this many
_LOSSES_AT_FIRST = 10
_STYLES = ("page.css", "table.css", "detail.css", "print.css")
_SCRIPTS = (
    *("theme.js", "unpack.js", "chart.js", "detail.js"),
    *("totals.js", "download.js", "filter.js", "table.js"),
)


def render(source: Report | Study) -> str:
    study = source if isinstance(source, Study) else None
    report = source.report if isinstance(source, Study) else source
    charted = study and any(detail.charts for detail in study.details.values())
    library = _chart_library() if charted else None
    counts = Counter(row.status for row in report.containers)
    clusters = selection.cluster_reports(report).values()
    workloads = [each for own in clusters for each in as_patch.workload_patches(own)]
    downloads = [as_patch.blocks([each]) for each in workloads]
    indexes = {id(row): index for index, each in enumerate(workloads) for row in each.rows}
    workload_of = [indexes[id(row)] for row in report.containers]
    details = study.details if study else {}
    evidence = [details.get(RowKey.of(row), RowEvidence()) for row in report.containers]
    template = _templates().get_template("page.html")
    return template.render(
        report=report,
        study=study,
        statuses={status: counts[status] for status in get_args(Status) if counts[status]},
        backtested=_backtested(study) if study else [],
        window=[to_millis(report.window.start), to_millis(report.window.end)],
        # The page never shows a group's money beside the headline, so needs no word on it.
        saving_details=savings.details(msgspec.structs.replace(report, groups=())),
        workload_of=workload_of,
        evidence=evidence,
        data=msgspec.to_builtins(selection.data(report, workloads, downloads)),
        downloads=_pack(msgspec.json.encode(downloads)),
        packs=_packs(_details(report, study, workloads, workload_of, evidence)),
        library=library,
        **document.inlined(_STYLES, _SCRIPTS, [library.digest] if library else []),
    )


def _backtested(study: Study) -> list[ContainerBacktest]:
    return [
        ContainerBacktest(*key, detail.comparisons)
        for key, detail in sorted(study.details.items())
        if detail.comparisons
    ]


def _details(
    report: Report,
    study: Study | None,
    workloads: Sequence[as_patch.WorkloadPatch],
    workload_of: Sequence[int],
    evidence: Sequence[RowEvidence],
) -> Iterator[str]:
    """Yields the HTML of each row's expandable detail, with its patch for its own cluster."""
    macros: Any = _templates().get_template("detail.html").module
    markup = [macros.patch(each) for each in workloads]
    for row, index, found in zip(report.containers, workload_of, evidence, strict=True):
        yield str(macros.detail(report, row, found, markup[index], study))


def _packs(details: Iterator[str]) -> Iterator[str]:
    """Yields the rows' details in compressed JSON lists."""
    while pack := list(itertools.islice(details, _DETAILS_PER_PACK)):
        yield _pack(msgspec.json.encode(pack))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = document.templates()
    templates.globals.update(
        backtest=backtest,
        explain=explain,
        figures=figures,
        heaps=heaps,
        patches=patches,
        savings=savings,
        selection=selection,
        wording=wording,
        ROWS_AT_FIRST=ROWS_AT_FIRST,
        DETAILS_PER_PACK=_DETAILS_PER_PACK,
        LOSSES_AT_FIRST=_LOSSES_AT_FIRST,
    )
    return templates


class _ChartLibrary(NamedTuple):
    """Plotly's script, packed for the page, with its hash for the Content-Security-Policy."""

    packed: str
    digest: str
    # Plotly adds a style for maps, which the policy would refuse, unless an element has its id.
    unused_styles: list[str]


def _pack(data: bytes) -> str:
    """Returns data as gzip in base64, which unpack.js decodes when the page needs it."""
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()


@functools.cache
def _chart_library() -> _ChartLibrary:
    source = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    ids = re.findall(r'createElement\("style"\);\w+\.id="(\w+)"', source.decode())
    return _ChartLibrary(_pack(source), document.digest(source), ids)
