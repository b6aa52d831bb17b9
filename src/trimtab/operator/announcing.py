"""Logs a state when it changes, and not each time that it is looked at."""

from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.informers.informer import InformerGroup
from trimtab.operator.logs import log


class Announcer:
    def __init__(self) -> None:
        self._fresh = False
        self._troubles: dict[str, str | None] = {}

    def watches(self, watches: InformerGroup, **facts: object) -> None:
        if self._fresh != watches.fresh:
            self._fresh = not self._fresh
            event, state = ("fresh", "current") if self._fresh else ("stale", "stale")
            log(event, f"the watches are {state}", "info", **facts)
        trouble = str(error) if (error := watches.error) else None
        if isinstance(error, HttpError) and error.status == 404:
            trouble = f"{error}; install the chart's CustomResourceDefinitions"
        self.trouble("watches", trouble)

    def trouble(self, what: str, trouble: str | None) -> None:
        if trouble and trouble != self._troubles.get(what):
            log(f"{what}-failing", trouble, "warning")
        self._troubles[what] = trouble
