"""Refuses a row dated far from the rest. The window would follow it, away from the usage."""

import numpy as np
import pyarrow.compute as pc

from trimtab.base.series import Ints
from trimtab.base.times import DAY, format_duration
from trimtab.usage.sources.files.columns import Column, as_numpy

_FEW = 5  # different times
_UNUSUAL_GAP = 5  # times the longest gap in the rest of the file


def check_for_strays(column: Column, times: Ints) -> None:
    """A few times at either end are stray if a gap of a day or more sets them apart.

    That gap must also be longer than the rest of the file, or far longer than any gap in it.
    """
    distinct = np.sort(as_numpy(pc.unique(times)))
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
            stray = times > distinct[at] if side == "after" else times <= distinct[at]
            others = f", as are {stray.sum() - 1:,} more" if stray.sum() > 1 else ""
            raise column.error(
                int(stray.argmax()),
                f"is {format_duration(int(gaps[at]), terms=2)} or more {side} the rest of the "
                f"file{others}; correct the date, or remove the row",
            )
