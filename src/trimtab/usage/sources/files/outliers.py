"""Finds the rows of a usage file that are dated far from the rest."""

from collections.abc import Callable

import numpy as np

from trimtab.base.series import Ints
from trimtab.base.times import DAY, format_duration
from trimtab.usage.sources.files.columns import Column

_FEW = 5  # the most distinct times at either end that can be outliers
_UNUSUAL_GAP = 5  # times the longest gap in the rest of the file


def check_time_outliers(column: Column, distinct: Ints, all_times: Callable[[], Ints]) -> None:
    """Refuses a few rows dated far from the rest, which would pull the window away from the usage.

    They must be set apart by a gap of a day or more. That gap must also be longer than the rest of
    the file, or far longer than any gap in it. `distinct` has the file's times in order, and
    `all_times` gives that of each row.
    """
    few = min(_FEW, len(distinct) // 5)
    if not few:
        return
    gaps = np.diff(distinct)
    inner = gaps[few:-few]
    usual = min(int(inner.sum()), _UNUSUAL_GAP * int(inner.max()))
    for side, at in (
        ("after", len(gaps) - few + int(gaps[-few:].argmax())),
        ("before", int(gaps[:few].argmax())),
    ):
        if gaps[at] >= DAY and gaps[at] > usual:
            times = all_times()
            outlier = times > distinct[at] if side == "after" else times <= distinct[at]
            others = f", as are {outlier.sum() - 1:,} more" if outlier.sum() > 1 else ""
            raise column.error(
                int(outlier.argmax()),
                f"is {format_duration(int(gaps[at]), terms=2)} or more {side} the rest of the "
                f"file{others}; correct the date, or remove the row",
            )
