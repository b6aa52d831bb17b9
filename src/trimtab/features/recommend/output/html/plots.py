"""What chart.js draws for one resource of one container."""

from typing import NamedTuple

import msgspec
import numpy as np

from trimtab.base.resources import MI, Resource
from trimtab.base.series import Floats
from trimtab.features.recommend.model.report import Recommendation
from trimtab.features.recommend.model.study import Detail
from trimtab.features.recommend.output import wording

_UNITS: dict[Resource, tuple[str, float]] = {"cpu": ("m", 0.001), "memory": ("Mi", MI)}
_FARTHEST = 6  # times the peak; a line above that would flatten the usage


class Level(NamedTuple):
    """A line across the chart."""

    key: str
    title: str
    amount: str
    drawn: bool


class Plot(NamedTuple):
    peak: str
    levels: list[Level]
    kills: int
    data: str  # JSON, in whole millicores or MiB, with null for a step without samples


def plot(row: Recommendation, resource: Resource, detail: Detail) -> Plot:
    chart, (suffix, unit) = detail.charts[resource], _UNITS[resource]
    peak = float(np.nanmax(chart.peak))
    recommended = row.recommended.requests[resource] if wording.has_figure(row, resource) else None
    candidates = (
        ("new", "recommended", recommended),
        ("now", "request now", row.current.requests[resource]),
        ("limit", "limit now", row.current.limits[resource]),
    )
    lines = [(key, title, amount) for key, title, amount in candidates if amount]
    drawn = {key: amount / unit for key, _, amount in lines if amount <= _FARTHEST * peak}
    kills = detail.kills if resource == "memory" else ()
    data = {
        "suffix": suffix,
        "usual": _whole(chart.usual / unit),
        "peak": _whole(chart.peak / unit),
        "levels": drawn,
        "kills": kills,
    }
    return Plot(
        wording.amount(resource, peak),
        [Level(key, title, wording.amount(resource, at), key in drawn) for key, title, at in lines],
        len(kills),
        msgspec.json.encode(data).decode(),
    )


def _whole(values: Floats) -> list[int | None]:
    rounded = np.ceil(np.nan_to_num(values).round(6)).astype(np.int64)
    steps: list[int | None] = np.where(np.isnan(values), np.array(None), rounded).tolist()
    return steps
