"""Works out how far the times in usage files are from UTC, where they give no offset."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow.compute as pc

from trimtab.base.errors import InputError
from trimtab.base.series import Floats, Mask
from trimtab.base.times import HOUR, MINUTE, to_datetime
from trimtab.usage.sources.files.columns import Cells, FileColumn, as_numpy, matches, reject

# Hours ahead of UTC. CST and IST are left out, since each is in wide use for several zones.
_ABBREVIATIONS = {
    **{"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2},
    **{"eet": 2, "eest": 3, "msk": 3, "wat": 1, "cat": 2, "sast": 2, "eat": 3, "idt": 3},
    **{"pkt": 5, "wib": 7, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "awst": 8, "acst": 9.5},
    **{"acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13, "hst": -10, "akst": -9},
    **{"akdt": -8, "pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cdt": -5, "est": -5, "edt": -4},
}
_CLOCK_STEP = 15 * MINUTE  # clocks are only ever changed at a multiple of this
_UNIX_TIME = r"\d+(?:\.\d*)?(?:[eE]\+?\d+)?"
# A date alone, or a time that ends with its clock or, as `ctime` writes it, with its year.
_LOCAL_TIME = r"(?i)[^:]*\d[-/ ][^:]*|[^:]*(?::\d\d){1,2}(?:[.,]\d+)?(?:.?[ap]m)?(?: \d{4})?"
_GIVE_ZONE = "give the zone, as in --from-timezone Europe/Berlin"


class FileZones:
    """Applies --from-timezone to the time columns of a run's files.

    Without that option a local time is taken as UTC. That shifts a file as a whole, which changes
    no size, unless it is joined with a file whose times are right.
    """

    def __init__(self, zone: str | None = None) -> None:
        if zone and not _find_zone(zone):
            raise InputError(
                f"--from-timezone {zone[:80]!r} is not a time zone; write it like Europe/Berlin"
            )
        self._zone = zone
        self._files: set[str] = set()
        self._examples: dict[bool, FileColumn] = {}  # by whether its time is local

    def settle(self, column: FileColumn, is_utc: bool = False) -> FileColumn:
        """Returns a batch of times with the zone after each, in brackets as RFC 9557 has it.

        `is_utc` says that the column's heading gives the zone, so that the times stay as they are.
        """
        if not self._zone:
            self._check_alike(column, is_utc)
        if not self._zone or is_utc or not column.is_text:
            return column
        zoned = pc.binary_join_element_wise(column.cells, f"[{self._zone}]", " ")
        is_settled = matches(column.cells, rf"|{_UNIX_TIME}|.*\]")
        return replace(column, cells=pc.if_else(is_settled, column.cells, zoned))

    def _check_alike(self, column: FileColumn, is_utc: bool) -> None:
        if column.file in self._files:
            return
        self._files.add(column.file)
        first = column.take(np.arange(1))
        self._examples.setdefault(not is_utc and is_local(first.cell(0)), first)
        if len(self._examples) > 1:
            local, zoned = self._examples[True], self._examples[False]
            raise local.error(
                0, f"has no time zone, unlike {zoned.quote(0)} in {zoned.file}; {_GIVE_ZONE}"
            )


def is_local(time: object) -> bool:
    """Whether a cell holds a date or a time of day with no zone."""
    return isinstance(time, str) and bool(re.fullmatch(_LOCAL_TIME, time[:80]))


def says_utc(headings: Sequence[str]) -> bool:
    """Whether a header names the zone of its times, as `time (UTC)` does."""
    return any(re.fullmatch(r"(?i)(?:date|time|stamp|[\W_])+utc\W*", each) for each in headings)


def utc_offsets(local: Floats, abbreviations: Cells, zones: Cells, among: Mask) -> Floats:
    """Returns the milliseconds that the local times `among` these are ahead of UTC.

    Each may have an abbreviation such as `cet`, and a zone such as `Europe/Berlin`.
    """
    offsets = np.zeros(len(local))
    pairs = pc.binary_join_element_wise(abbreviations, zones, " ").dictionary_encode()
    indices = as_numpy(pairs.indices)
    for index in np.unique(indices[among]):
        abbreviation, name = pairs.dictionary[index].as_py().split(" ")
        rows, zone = among & (indices == index), _find_zone(name) if name else None
        if name and not zone:
            reject(rows, "names an unknown time zone; write it like Europe/Berlin")
        if abbreviation:
            hours = _ABBREVIATIONS | (_abbreviations_of(zone) if zone else {})
            if abbreviation not in hours:
                reject(rows, f"has a zone name that is unknown or has several uses; {_GIVE_ZONE}")
            offsets[rows] = hours[abbreviation] * HOUR
        elif zone:
            offsets[rows] = _offsets_in(zone, local, rows)
    return offsets


def _find_zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


@functools.cache
def _abbreviations_of(zone: ZoneInfo) -> dict[str, float]:
    """Returns the hours ahead of UTC that a zone's own abbreviations have lately stood for."""
    years = range(2000, datetime.now(UTC).year + 1)
    moments = (datetime(year, month, 1, tzinfo=zone) for year in years for month in (1, 7))
    return {str(each.tzname()).lower(): _offset(each) / HOUR for each in moments}


def _offset(moment: datetime) -> float:
    return (moment.utcoffset() or timedelta()) / timedelta(milliseconds=1)


def _offsets_in(zone: ZoneInfo, local: Floats, rows: Mask) -> Floats:
    """Returns the offsets of some local times. It refuses those that a change of clocks blurs."""
    steps, indices = np.unique(local[rows] // _CLOCK_STEP, return_inverse=True)
    moments = [to_datetime(int(step) * _CLOCK_STEP).replace(tzinfo=zone) for step in steps]
    before, after = np.zeros((2, len(local)))
    for offsets, fold in ((before, 0), (after, 1)):
        offsets[rows] = np.array([_offset(each.replace(fold=fold)) for each in moments])[indices]
    reject(
        before > after,
        "came twice, as the clocks went back; export the times in UTC, or remove that hour's rows",
    )
    reject(before < after, "was skipped, as the clocks went forward; check --from-timezone")
    return np.asarray(before[rows])
