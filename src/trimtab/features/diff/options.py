"""Declares the options of `diff`."""

from copy import copy

from trimtab.base.options import Options
from trimtab.features.recommend.options import ReportOptions

FORMATS = ("table", "markdown", "json", "html")


class DiffOptions(Options, title="Report"):
    """Takes the flags for groups and prices from `recommend`, so that they mean the same."""

    group_by = copy(ReportOptions.group_by)
    cpu_price = copy(ReportOptions.cpu_price)
    memory_price = copy(ReportOptions.memory_price)
    currency = copy(ReportOptions.currency)
