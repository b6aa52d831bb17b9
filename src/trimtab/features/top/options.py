"""Declares the options of `top`."""

from trimtab.base.options import Option, Switch, Words
from trimtab.base.values import choice, text
from trimtab.usage.live.options import CollectorOptions


class TopOptions(CollectorOptions, title="Readings"):
    names = Words(text("NAME"), "The nodes or pods to show.", flag="")
    sort_by = Option(choice("name", "cpu", "memory"), "The order of the rows.", "name")
    watch = Switch("Keep showing it, smoothed, until interrupted.", short="-w")
