"""A size rises at once, and falls only when the lower figure has held for a while."""

from typing import NamedTuple

from trimtab.base.resources import SIDES, Resource, Resources
from trimtab.k8s.crds.automation import Fall
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import minimum_change


class Damper(NamedTuple):
    """For one resource of one container."""

    resource: Resource
    settings: Settings
    delay: int

    def exceeds(self, high: float | None, low: float | None, share: float = 1) -> bool:
        """Whether the difference is worth a resize."""
        if high is None or low is None:
            return high is not None
        return high > low and high - low >= share * minimum_change(
            self.resource, low, self.settings
        )

    def risen(self, held: Resources, wanted: Resources, *, exactly: bool) -> Resources:
        r = self.resource
        if not (exactly or any(self.exceeds(wanted[s][r], held[s][r]) for s in SIDES)):
            return held
        request, limit = (max(held[s][r] or 0, wanted[s][r] or 0) or held[s][r] for s in SIDES)
        return held.replace(r, request, limit)

    def fall(self, held: Resources, wanted: Resources, fall: Fall | None, now: int) -> Fall | None:
        """None unless less is wanted. It takes less to go on than to begin, so it can't flicker."""
        r, share = self.resource, 0.5 if fall else 1
        request = wanted.requests[r]
        if request is None or not any(self.exceeds(held[s][r], wanted[s][r], share) for s in SIDES):
            return None
        if not fall:
            return Fall(now, request)
        return Fall(fall.since, request) if self.exceeds(request, fall.to) else fall

    def is_due(self, fall: Fall, now: int) -> bool:
        return now - fall.since >= self.delay

    def fallen(self, held: Resources, wanted: Resources, to: float) -> Resources:
        request, limit = max(to, wanted.requests[self.resource] or 0), wanted.limits[self.resource]
        return held.replace(self.resource, request, limit and max(limit, request))
