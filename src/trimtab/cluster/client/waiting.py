"""Announces a wait before a retry, when it is long enough to look like a hang."""

import logging

from trimtab.cluster.client.failures import HttpError

_QUIET_SECONDS = 2

_log = logging.getLogger("trimtab.waiting")


def announce_wait(seconds: float, error: Exception, server: str) -> None:
    """Warns of a wait for Retry-After that is long enough to look like a hang."""
    if isinstance(error, HttpError) and error.retry_after and seconds >= _QUIET_SECONDS:
        _log.warning(
            "%s answered %d with Retry-After: %.0f; waiting %.0f s before trying again",
            *(server, error.status, error.retry_after, seconds),
        )
