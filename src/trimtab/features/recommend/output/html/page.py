"""Renders a Report or a Study as one HTML file, with its styles and scripts inlined."""

import base64
import functools
import gzip
import hashlib
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple, get_args

import jinja2
import msgspec

from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import RESOURCES, label
from trimtab.base.times import format_duration, to_millis
from trimtab.features.recommend.logic import patches
from trimtab.features.recommend.model.report import Report, Status
from trimtab.features.recommend.model.study import ContainerBacktest, RowEvidence, RowKey, Study
from trimtab.features.recommend.output import as_patch, backtest, explain, heaps, savings, wording
from trimtab.features.recommend.output.html import figures

ROWS_AT_FIRST = 50
_DETAILS_PER_PACK = 100  # opening a row decompresses only this many
_LOSSES_AT_FIRST = 10
_STYLES = ("page.css", "table.css", "detail.css", "print.css")
_SCRIPTS = ("unpack.js", "chart.js", "detail.js", "table.js", "theme.js")


def render(source: Report | Study) -> str:
    study = source if isinstance(source, Study) else None
    report = source.report if isinstance(source, Study) else source
    charted = study and any(detail.charts for detail in study.details.values())
    library = _chart_library() if charted else None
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
        policy=_policy(library),
        style=_static(*_STYLES),
        script=_static(*_SCRIPTS),
    )


def _backtested(study: Study) -> list[ContainerBacktest]:
    return [
        ContainerBacktest(*key, detail.comparisons)
        for key, detail in sorted(study.details.items())
        if detail.comparisons
    ]


def _packs(report: Report, study: Study | None) -> Iterator[str]:
    """Yields the HTML of the rows' expandable details, in compressed JSON lists."""
    macros: Any = _templates().get_template("detail.html").module
    patch_of: dict[RowKey, str] = {}
    for rows in patches.by_workload(report.containers):
        markup = macros.patch(report, rows, patches.plan_patch(rows))
        patch_of |= {RowKey.of(row): markup for row in rows}
    details = study.details if study else {}
    for start in range(0, len(report.containers), _DETAILS_PER_PACK):
        pack = [
            str(macros.detail(report, row, details.get(key, RowEvidence()), patch_of[key], study))
            for row in report.containers[start : start + _DETAILS_PER_PACK]
            for key in [RowKey.of(row)]
        ]
        yield _pack(msgspec.json.encode(pack))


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
        heaps=heaps,
        patches=patches,
        savings=savings,
        wording=wording,
        RESOURCES=RESOURCES,
        ROWS_AT_FIRST=ROWS_AT_FIRST,
        DETAILS_PER_PACK=_DETAILS_PER_PACK,
        LOSSES_AT_FIRST=_LOSSES_AT_FIRST,
    )
    return templates


class _ChartLibrary(NamedTuple):
    """Plotly's script, packed for the page, with its hash for the Content-Security-Policy."""

    packed: str
    digest: str


def _pack(data: bytes) -> str:
    """Returns data as gzip in base64, which unpack.js decodes when the page needs it."""
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()


@functools.cache
def _chart_library() -> _ChartLibrary:
    source = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return _ChartLibrary(_pack(source), _digest(source))


def _policy(library: _ChartLibrary | None) -> str:
    """Returns a Content-Security-Policy that allows only the page's own scripts and styles."""
    scripts = [_digest(_static(*_SCRIPTS).encode()), *([library.digest] if library else [])]
    # Plotly adds its rules to an empty element. Its style for maps, which we lack, is refused.
    styles = [_digest(_static(*_STYLES).encode()), _digest(b"")]
    return (
        f"default-src 'none'; script-src {' '.join(scripts)}; style-src {' '.join(styles)}; "
        "base-uri 'none'; form-action 'none'"
    )


def _static(*names: str) -> str:
    folder = files(__package__) / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _digest(source: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source).digest()).decode()}'"
