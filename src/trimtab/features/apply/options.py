"""The options that `apply` adds to those of `recommend`. --help reads this, so it stays light."""

from typing import Literal, TypedDict

from trimtab.base.option_table import Duration, FilePath

MODES = ("in-place", "rollout")


class ApplyOptions(TypedDict, total=False):
    report: FilePath
    files: FilePath
    mode: Literal["in-place", "rollout"]
    observe: Duration


DEFAULTS: ApplyOptions = {"mode": "in-place", "observe": "5m"}
