"""Several watches that are run, and trusted, as one."""

from collections.abc import Iterable
from typing import Any

from trimtab.base.errors import TrimtabError
from trimtab.base.tasks import together
from trimtab.cluster.informers.informer import Watched


class Watches:
    def __init__(self, members: "Iterable[Watched[Any] | Watches]") -> None:
        self._members = tuple(members)

    async def run(self) -> None:
        """Until cancelled."""
        await together(*(each.run() for each in self._members))

    @property
    def synced(self) -> bool:
        return all(each.synced for each in self._needed())

    @property
    def fresh(self) -> bool:
        return all(each.fresh for each in self._needed())

    @property
    def error(self) -> TrimtabError | None:
        """Why it is not fresh, if something has failed."""
        return next(filter(None, (each.error for each in self._needed())), None)

    def _needed(self) -> "Iterable[Watched[Any] | Watches]":
        return self._members
