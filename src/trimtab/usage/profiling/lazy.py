"""Profiles that are made when they are asked for, since a namespace's may not fit in memory."""

from collections.abc import Callable, Collection, Iterator, Mapping

from trimtab.usage.profile import Profile
from trimtab.usage.samples import ContainerKey

Profiles = Mapping[ContainerKey, Profile]


class LazyProfiles(Profiles):
    def __init__(
        self, candidates: Collection[ContainerKey], make: Callable[[ContainerKey], Profile | None]
    ) -> None:
        """`make` gives None for a candidate that turns out to have no Profile."""
        self.candidates = candidates
        self._make = make
        self._latest: tuple[ContainerKey | None, Profile | None] = (None, None)

    def __getitem__(self, key: ContainerKey) -> Profile:
        if key != self._latest[0]:  # `items` asks for each twice
            self._latest = key, self._make(key) if key in self.candidates else None
        if (profile := self._latest[1]) is None:
            raise KeyError(key)
        return profile

    def __iter__(self) -> Iterator[ContainerKey]:
        return (key for key in self.candidates if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def candidates(profiles: Profiles) -> Collection[ContainerKey]:
    """The keys that it may have, without making any Profile."""
    return profiles.candidates if isinstance(profiles, LazyProfiles) else profiles.keys()
