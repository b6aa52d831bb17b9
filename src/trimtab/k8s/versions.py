"""Parses the version of Kubernetes, on which the rules for resizing and scheduling depend."""

import re
from typing import NamedTuple


class Version(NamedTuple):
    """A minor release of Kubernetes. Versions compare in the order of their release."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST_SUPPORTED = Version(1, 29)
IN_PLACE_RESIZE = Version(1, 33)  # the first with a pod's `resize` subresource on by default
SCALED_TO_ZERO = Version(1, 36)  # the first whose HPAs mark a workload that they scaled to zero


def parse_version(git_version: str | None) -> Version | None:
    """Parses text such as v1.34.3-eks-1a2b3c. It returns None if the text names no version."""
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", git_version or "")
    return Version(int(match[1]), int(match[2])) if match else None
