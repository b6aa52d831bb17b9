"""What a store means by an error. The status alone does not tell: a 503 may be a timeout."""

import re
from enum import Enum, auto

from trimtab.base.errors import SourceError
from trimtab.cluster.client.http import HttpError, TooLarge, Unreachable


class Refusal(Enum):
    TOO_LARGE = auto()  # the same request never will be answered, but a shorter range might
    TOO_SLOW = auto()  # because of its size, or of the load
    BUSY = auto()  # too many requests
    PASSING = auto()  # a fault that may be gone in a moment
    FINAL = auto()


# Some stores quote the query, and a namespace may be called "limits" or "rate-queue".
_SELECTOR = re.compile(r"\{\w+[=!][^{}]*\}?")
_MEANINGS = {
    Refusal.BUSY: r"rate[ -](limit|exceeded)|throttl|concurren|query queue"
    r"|too many (\w+ )?(requests|queries|connections)",
    Refusal.TOO_SLOW: r"timed out|timeout|deadline ?exceeded",
    Refusal.TOO_LARGE: r"too (many|large|long|much)|exceed|\blimit\b|exhausted"
    r"|not enough memory|cannot select more",
    Refusal.PASSING: r"unavailable|connection (refused|reset)|no storeapis available",
}
_WHATEVER_IT_SAYS = {
    **dict.fromkeys((401, 403, 404, 405, 414, 431, 501), Refusal.FINAL),
    413: Refusal.TOO_LARGE,
    429: Refusal.BUSY,
}
_IF_IT_SAYS_NOTHING = {
    422: Refusal.TOO_LARGE,
    500: Refusal.PASSING,
    502: Refusal.BUSY,
    503: Refusal.BUSY,
    504: Refusal.TOO_SLOW,
}


def meaning(error: SourceError) -> Refusal:
    if isinstance(error, HttpError):
        return _WHATEVER_IT_SAYS.get(error.status) or _by_words(error)
    if isinstance(error, Unreachable):
        if error.timed_out and not error.connecting:
            return Refusal.TOO_SLOW
        return Refusal.FINAL if error.lasting else Refusal.PASSING
    return Refusal.TOO_LARGE if isinstance(error, TooLarge) else Refusal.FINAL


def _by_words(error: HttpError) -> Refusal:
    if error.status < 400:
        return Refusal.FINAL
    words = _SELECTOR.sub("", error.detail)
    found = (kind for kind, pattern in _MEANINGS.items() if re.search(pattern, words, re.I))
    kind = next(found, None) or _IF_IT_SAYS_NOTHING.get(error.status, Refusal.FINAL)
    # No store states a size limit with 503, so here "over the limit" is one of load.
    return Refusal.BUSY if error.status == 503 and kind is not Refusal.TOO_SLOW else kind
