"""What earlier moves forbid: trusting old figures, and trying again what has failed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from trimtab.base.notes import Note
from trimtab.base.times import DAY, MINUTE, format_time
from trimtab.cluster.guard.model import PastMove

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 30 * MINUTE, DAY
_MOST_KEPT = 2000  # of about 300 bytes each, in a ConfigMap


def worth_keeping(moves: Iterable[PastMove], now: int) -> tuple[PastMove, ...]:
    """A failure outlives its back-off, so that the next one's is longer."""
    kept = (m for m in moves if now < m.over + (3 * DAY if m.failed else DAY))
    return tuple(kept)[-_MOST_KEPT:]


def settled_at(moves: Iterable[PastMove], settle: int) -> dict[str, int]:
    """By node, the time before which its readings may not show every move."""
    times: dict[str, int] = {}
    for move in moves:
        for node in (move.node, move.destination):
            times[node] = max(times.get(node, 0), move.over + settle)
    return times


def brought(moves: Iterable[PastMove], now: int) -> dict[tuple[str, str], Note]:
    """By controller's UID and node. Where pods cannot be weighed, one that overloads any node
    would be passed from one to the next without end."""
    message = "a replica was moved here in the last day, and may be what overloads the node"
    recent = (each for each in moves if each.owner and now < each.time + DAY)
    return {(each.owner, each.destination): Note("moved-here", message) for each in recent}


def back_offs(moves: Sequence[PastMove], now: int) -> dict[str, Note]:
    """By controller's UID and by node: where one prediction failed, its neighbours' may too."""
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
