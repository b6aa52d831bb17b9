"""Decides from past evictions which nodes' metrics are outdated, and which moves must back off."""

from collections import Counter
from collections.abc import Iterable, Sequence

from trimtab.base.notes import Note
from trimtab.base.times import DAY, MINUTE, format_time
from trimtab.cluster.guard.model import PastMove

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 30 * MINUTE, DAY
_MOST_KEPT = 2000  # of about 300 bytes each, in a ConfigMap


def worth_keeping(moves: Iterable[PastMove], now: int) -> tuple[PastMove, ...]:
    """Returns the last day's moves, and three days' failed ones, so that back-offs can grow."""
    kept = (m for m in moves if now < m.stopped_by + (3 * DAY if m.failed else DAY))
    return tuple(kept)[-_MOST_KEPT:]


def settled_at(moves: Iterable[PastMove], settle: int) -> dict[str, int]:
    """Returns when the usage metrics of each node that a pod left or moved to reflect all moves."""
    times: dict[str, int] = {}
    for move in moves:
        for node in (move.node, move.destination):
            times[node] = max(times.get(node, 0), move.stopped_by + settle)
    return times


def recent_arrivals(moves: Iterable[PastMove], now: int) -> dict[tuple[str, str], Note]:
    """Returns a reason not to evict, for each controller UID and node with a move in the last day.

    A query gives no pod's load, so a pod that overloads any node would otherwise move for ever.
    """
    message = "a replica was moved here in the last day, and may be what overloads the node"
    recent = (each for each in moves if each.owner and now < each.time + DAY)
    return {(each.owner, each.destination): Note("moved-here", message) for each in recent}


def back_offs(moves: Sequence[PastMove], now: int) -> dict[str, Note]:
    """Returns a back-off note for each controller UID and node name with a recent failed move."""
    failures: Counter[str] = Counter()
    notes = {}
    for move in (each for each in worth_keeping(moves, now) if each.failed):
        for key, whose in ((move.owner, "of a replica"), (move.node, "off this node")):
            until = move.time + min(_FIRST_BACK_OFF << failures[key], _LONGEST_BACK_OFF)
            failures[key] += 1
            if key and now < until:
                message = f"a move {whose} did not end well; waiting until {format_time(until)}"
                notes[key] = Note("back-off", message)
    return notes
