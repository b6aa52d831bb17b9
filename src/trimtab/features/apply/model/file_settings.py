"""Holds what the user has said about how a folder is deployed, which its files do not say."""

from msgspec import Struct


class FileSettings(Struct, frozen=True, kw_only=True):
    """The options of `apply --files`. Paths are absolute, with symbolic links resolved."""

    values: tuple[str, ...] = ()  # a plain chart's values files; the last has the last word
    charts: tuple[tuple[str, str], ...] = ()  # a chart's name, and its folder or archive
    fetch_charts: bool = False
    cluster_name: str | None = None  # which of the repository's clusters the report is of
    release_name: str | None = None  # of a plain chart
