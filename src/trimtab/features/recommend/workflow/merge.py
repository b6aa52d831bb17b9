"""Runs `merge`, which joins the saved reports of shards or clusters into one Report."""

from collections.abc import Sequence

from trimtab.base.errors import InputError
from trimtab.base.values import as_path
from trimtab.features.recommend.logic.merging import clusters
from trimtab.features.recommend.logic.merging.parts import ReportPart
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.readers.saved_report import read_reports


def merge(files: Sequence[str]) -> Report:
    """Reads and merges these files, of which `-` is the standard input."""
    if not files:
        raise InputError("name the reports to merge, or give - to read them from standard input")
    paths = [None if file == "-" else as_path(file) for file in files]
    return clusters.merge(ReportPart(*each) for path in paths for each in read_reports(path))
