"""This package reads each shape of table that people export as batches of tidy rows.

`long` reads a table with a sample in each row, `openshift` finds the columns of that platform's
report for it, and `wide` reads a table with a column for each series. `headings` and `labels` say
what a heading or a legend means, and `series` decides which series are usage, and whose.
"""

from trimtab.usage.sources.files.columns import REQUIRED, Heading, read_header
from trimtab.usage.sources.files.raw import RawTable
from trimtab.usage.sources.files.shapes import long, openshift, wide
from trimtab.usage.sources.files.shapes.headings import find_columns, is_tidy
from trimtab.usage.sources.files.shapes.series import FileNote, ShapedFile
from trimtab.usage.sources.files.table import tidy_batches

__all__ = ["FileNote", "ShapedFile", "read_shape"]


def read_shape(raw: RawTable, given: Heading | None, namespace: str) -> ShapedFile:
    """Tells a table's shape by its headings, and returns its rows as tidy ones.

    `given` is the resource and unit that the user named for the file, and `namespace` is the one
    for pods that have none.
    """
    if openshift.is_report(raw.headings):
        return openshift.read_report(raw, given, namespace)
    columns = find_columns(raw.headings, raw.where)
    if is_tidy(raw.headings) and not given:
        headings = read_header(raw.headings, raw.where, REQUIRED)
        if "pod" in columns and all(each.name != "pod" for each in headings):
            headings.append(columns["pod"])
        return ShapedFile(lambda: tidy_batches(raw, headings), is_export=False)
    if columns.keys() - {"time"}:
        return long.read_long(raw, columns, given, namespace)
    return wide.read_wide(raw, columns["time"], given, namespace)
