"""A compact copy of the cluster, kept current by watching."""

from trimtab.sources.cluster.entries import PodEntry
from trimtab.sources.mirror.cluster import Mirror
from trimtab.sources.mirror.watched import Watched
from trimtab.sources.mirror.watches import Watches

__all__ = ["Mirror", "PodEntry", "Watched", "Watches"]
