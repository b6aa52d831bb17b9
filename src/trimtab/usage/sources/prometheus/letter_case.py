"""Restores the letter case of labels from a store that answers in any case, as Azure does."""

import re
from collections.abc import Iterable

from trimtab.k8s.owners import API_VERSIONS
from trimtab.usage.sources.prometheus.series import Labels, Selector

# Kubernetes' names, UIDs and container ids are in lower case. These labels' values need not be.
_MIXED_CASE = re.compile("owner_kind|reason|phase|label_.*|.*cluster.*")
_KNOWN_VALUES = {
    "owner_kind": (*API_VERSIONS, "Node"),
    "phase": ("Pending", "Running", "Succeeded", "Failed", "Unknown"),
    "reason": (
        *("OOMKilled", "Completed", "Error", "ContainerStatusUnknown", "CrashLoopBackOff"),
        *("Evicted", "DeadlineExceeded", "BackoffLimitExceeded"),
    ),
}


class LetterCase:
    """Gives each label name and value one spelling, so that a series is the same in every reply.

    The spelling is Kubernetes' own, else that of a selector, else lower case. An unknown value
    that may have capitals keeps the spelling in which it was first seen.
    """

    def __init__(self) -> None:
        self._names = {"clustername": "clusterName"}
        self._values = {
            (label, value.lower()): value
            for label, values in _KNOWN_VALUES.items()
            for value in values
        }

    def learn(self, selectors: Iterable[Selector]) -> None:
        """Notes how these selectors spell their metrics, labels and values."""
        for selector in selectors:
            self._values.setdefault(("__name__", selector.metric.lower()), selector.metric)
            for label, operator, value in selector.matchers:
                self._names.setdefault(label.lower(), label)
                if operator == "=" and not value.islower():
                    self._values.setdefault((label.lower(), value.lower()), value)

    def restored(self, labels: Labels) -> Labels:
        restored = {}
        for label, value in labels.items():
            name, lower = key = label.lower(), value.lower()
            if _MIXED_CASE.fullmatch(name):
                self._values.setdefault(key, value)
            restored[self._names.get(name, name)] = self._values.get(key, lower)
        return restored
