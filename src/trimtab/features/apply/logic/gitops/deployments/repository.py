"""Searches the whole Git repository, since what deploys a folder is seldom inside that folder."""

import bisect
import functools
import posixpath
import re
from collections.abc import Iterator
from typing import Protocol, cast

from trimtab.base.errors import InputError
from trimtab.base.text import readable
from trimtab.features.apply.logic.gitops.deployments.model import Destination, ValuesLayer
from trimtab.features.apply.logic.gitops.file_cache import FileCache, ManifestFiles
from trimtab.features.apply.logic.gitops.manifests import objects_in
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode

_GIT_URL = re.compile(r"(?:[a-z+]+://)?(?:[^/]*@)?([^/:]*)(?::\d+(?=/))?[:/]*(.*)", re.DOTALL)
_SOURCE_URL = re.compile(r"""\b(?:repoURL|url)["']?: *["']?([^\s"',}]+)""")
_VENDORED = re.compile(r"/(vendor(ed)?|third[-_]party|upstream)/")
_PUBLISHED = re.compile(r"^(home|sources|maintainers):", re.MULTILINE)  # in Chart.yaml
_DEPLOYS = re.compile(r"argoproj\.io/|toolkit\.fluxcd\.io/")


class RepositoryFiles(ManifestFiles, Protocol):
    """Lists the Git repository that holds the folder. Without Git, the folder stands for it."""

    repository: str  # its top folder
    repository_files: list[str]  # its YAML and JSON files
    folders: list[str]
    remotes: list[str]  # their URLs, which may hold passwords


class Repository:
    """Finds files, folders and objects anywhere in the repository."""

    def __init__(self, cache: FileCache) -> None:
        self.cache, self._listing = cache, cast("RepositoryFiles", cache.files)
        self.top = self._listing.repository
        self.unread: dict[str, None] = {}  # files that matched a search, and are not valid
        self._files = sorted(self._listing.repository_files)
        self._folders = sorted(self._listing.folders)
        self._charts = set(cache.files.charts)
        self._remotes = {_plain_url(url) for url in self._listing.remotes}

    def path(self, relative: str, start: str = "") -> str:
        """Resolves a path from `start`, or from the top if it begins with a slash."""
        start = start if start and not relative.startswith("/") else self.top
        return self.cache.files.resolve(posixpath.join(start, relative.lstrip("/")))

    def holds(self, path: str) -> bool:
        inside = f"{path}/".startswith(self.top.rstrip("/") + "/")
        return inside and self.cache.files.exists(path)

    def files_under(self, folder: str) -> list[str]:
        """Lists the YAML and JSON files in a folder and its subfolders, in order."""
        return self._under(self._files, folder)

    def folders_under(self, folder: str) -> list[str]:
        return self._under(self._folders, folder)

    def _under(self, paths: list[str], folder: str) -> list[str]:
        first, last = (bisect.bisect_left(paths, folder.rstrip("/") + end) for end in "/0")
        self.cache.count_values((last - first) // 10)
        return paths[first:last]

    def chart_of_template(self, path: str) -> str:
        """Returns the folder of the chart that has this file as a template, or else ""."""
        ends = (match.start() for match in re.finditer("/templates/", path))
        return next((path[:end] for end in ends if path[:end] in self._charts), "")

    def is_vendored(self, chart: str) -> bool:
        """Says whether a chart's folder looks like a copy of a chart that others publish."""
        in_vendor_folder = _VENDORED.search(chart.removeprefix(self.top))
        return bool(in_vendor_folder or _PUBLISHED.search(self.text(f"{chart}/Chart.yaml")))

    def text(self, path: str) -> str:
        """Returns a file's text, or "" if the file cannot be read."""
        try:
            return readable(self.cache.peek(path).text)
        except InputError:
            return ""

    @functools.cached_property
    def deploying_files(self) -> dict[str, str]:
        """The text of each file that mentions the API of Argo CD or Flux, by resolved path."""
        paths = dict.fromkeys(map(self.cache.files.resolve, self._files))
        return {path: text for path in paths if _DEPLOYS.search(text := self.text(path))}

    def objects(self, pattern: str | re.Pattern[str]) -> Iterator[YamlNode]:
        """Yields the objects of each file whose text matches, except for Helm's templates."""
        for path in dict.fromkeys(map(self.cache.files.resolve, self._files)):
            if not self.chart_of_template(path) and re.search(pattern, self.text(path)):
                yield from self.objects_of(path)

    def objects_of(self, path: str) -> list[YamlNode]:
        try:
            return objects_in(self.cache.documents(path))
        except InputError as error:
            self.unread[f"{self.cache.name(path)} ({error})"] = None
            return []

    def is_own(self, url: str, path: str = "") -> bool:
        """Says whether a Git URL is this repository's. `path` is what is wanted from it.

        A fork, a mirror or a copy has other remotes than its files name. There, the path decides.
        """
        address = _plain_url(url)
        if address in self._remotes:
            return True
        if not self.holds(wanted := self.path(path)):
            return False
        same_name = posixpath.basename(address) in map(posixpath.basename, self._remotes)
        return same_name or not self._remotes or (wanted != self.top and not self._names_a_remote)

    @functools.cached_property
    def _names_a_remote(self) -> bool:
        urls = (url for text in self.deploying_files.values() for url in _SOURCE_URL.findall(text))
        return not self._remotes.isdisjoint(map(_plain_url, urls))

    def cluster_of(self, path: str) -> Destination:
        """Returns the cluster whose folder clusters/NAME holds a file, or an anonymous one."""
        steps = posixpath.relpath(posixpath.dirname(path), self.top).split("/")
        if "clusters" not in steps[:-1]:
            return Destination()
        steps = steps[: steps.index("clusters") + 2]
        return Destination(steps[-1], folder=posixpath.join(self.top, *steps))

    def values_file(self, path: str) -> ValuesLayer:
        """Reads a file of Helm values. One that cannot be read gives a layer that says why."""
        path = self.cache.files.resolve(path)
        name = self.cache.name(path)
        try:
            documents = self.cache.documents(path)
        except InputError as error:
            return ValuesLayer(name, read_only=f"cannot be read ({error})", unread=True)
        values = next(iter(documents), ABSENT)
        if len(documents) > 1 or not isinstance(values.value, dict | None):
            return ValuesLayer(name, read_only="is not one YAML mapping", unread=True)
        if values.at("sops", "mac").text:
            return ValuesLayer(name, read_only="is encrypted", unread=True)
        return ValuesLayer(name, self.cache.values(path), path=path)


def _plain_url(url: str) -> str:
    """Reduces a Git URL to its host and path, so that its SSH and HTTPS forms are equal."""
    match = _GIT_URL.fullmatch(url.strip().lower())
    assert match
    return f"{match[1]}/{match[2]}".rstrip("/").removesuffix(".git")
