"""Defines what the cache keeps so that an unchanged Prometheus need not be checked in full."""

from typing import NamedTuple

from trimtab.base.times import HOUR, Span
from trimtab.k8s.attribution import OwnerLink

# A PodListing is only ever added to, so it is made anew once the window has moved this far.
_FURTHEST_MOVE = 3 * HOUR


class TsdbFingerprint(NamedTuple):
    """Identifies a Prometheus and its blocks. While it holds, no sample appears before `until`."""

    digest: str
    until: int


class Termination(NamedTuple):
    """A series in which kube-state-metrics gives the reason why a pod's container ended."""

    metric: str
    pod: str
    uid: str | None
    reason: str | None


class PodListing(NamedTuple):
    """The owners and termination reasons that kube-state-metrics has in `span`."""

    span: Span
    links: frozenset[OwnerLink] = frozenset()
    terminations: frozenset[Termination] = frozenset()


class VerifiedWindow(NamedTuple):
    """A window that was read, or checked in full, from a Prometheus with this fingerprint."""

    digest: str
    window: Span
    pods: PodListing  # its span is the part of the window that can gain no samples

    def applies_to(self, fingerprint: TsdbFingerprint, window: Span) -> bool:
        """Whether a scan of `window` may take `pods.span` from the cache without checking it."""
        return (
            fingerprint.digest == self.digest
            and 0 <= window.start - self.window.start <= _FURTHEST_MOVE
            and window.end >= self.window.end
            and window.start < self.pods.span.end
        )
