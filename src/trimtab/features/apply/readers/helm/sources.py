"""Finds a chart that is not in the repository: from --chart, in Helm's cache, or by fetching it."""

import contextlib
import functools
import hashlib
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trimtab.base.documents import MAX_BYTES, parse_documents, read_documents
from trimtab.base.errors import InputError
from trimtab.features.apply.model.rendering import ChartReference
from trimtab.features.apply.readers.helm.failures import why_not_fetched
from trimtab.features.apply.readers.helm.process import HelmError, ProcessLimits, run_helm
from trimtab.features.apply.readers.helm.versions import is_exact, satisfies, version_order

FETCH_LIMITS = ProcessLimits(cpu_seconds=60, seconds=120, memory_mib=2048, output_mib=256)

_NAME = re.compile(r"\w[\w./-]{0,250}", re.ASCII)
_URL = re.compile(r"(https?|oci)://[\w.:\[\]-]+(/[\w./~%+@=:-]*)?", re.ASCII)
_VERSION = re.compile(r"[ -~]{0,250}")


class CachedArchive(NamedTuple):
    """Describes a chart's archive in Helm's cache."""

    name: str
    version: str
    path: Path


class ChartSources:
    """Gives the path of a chart that a release or another chart names by its repository."""

    def __init__(self, given: Mapping[str, str | Path], scratch: Path, *, fetch: bool) -> None:
        self._given, self._scratch, self._may_fetch = given, scratch, fetch

    def find(self, chart: ChartReference) -> Path:
        if chart.name in self._given:
            return Path(self._given[chart.name])
        if chart.repository.startswith(("@", "alias:")):
            name = chart.repository.removeprefix("@").removeprefix("alias:")
            chart = chart._replace(repository=self._repositories.get(name, ""))
        # For a range, the repository may have a newer version than the cache.
        if (is_exact(chart.version) or not self._may_fetch) and (cached := self._cached(chart)):
            return cached
        described = f"{chart.name} {chart.version}".strip()
        give = f"give --chart {chart.name}=PATH"
        if not self._may_fetch:
            raise HelmError(
                f"the chart {described} is not in the repository or Helm's cache; add "
                f"--fetch-charts, or {give}"
            )
        try:
            return self._fetch(chart)
        except HelmError as error:
            raise HelmError(f"cannot fetch the chart {described}: {error}; {give}") from None

    def _fetch(self, chart: ChartReference) -> Path:
        if not _URL.fullmatch(chart.repository):
            raise HelmError("its repository is not an http, https or oci URL without credentials")
        if not (_NAME.fullmatch(chart.name) and _VERSION.fullmatch(chart.version)):
            raise HelmError("its name or version is not valid")
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        arguments = ["pull", f"--destination={folder}", f"--version={chart.version}"]
        if chart.repository.startswith("oci://"):
            arguments += ["--", f"{chart.repository.rstrip('/')}/{chart.name}"]
        else:
            arguments += [f"--repo={chart.repository}", "--", chart.name]
        # Fetching needs the user's proxies, certificates and registry logins.
        caches = ("HELM_CACHE_HOME", "HELM_REPOSITORY_CACHE", "HELM_CONTENT_CACHE")
        environment = os.environ | dict.fromkeys(caches, str(folder / "cache"))
        pulled = run_helm(arguments, environment, FETCH_LIMITS)
        archive = next((path for path in folder.iterdir() if path.is_file()), None)
        if not pulled.succeeded or not archive:
            raise HelmError(why_not_fetched(pulled.stderr))
        return archive

    def _cached(self, chart: ChartReference) -> Path | None:
        fitting = [
            each
            for each in self._archives
            if each.name == chart.name
            and satisfies(each.version, chart.version)
            and self._may_be_from(chart.repository, each.path)
        ]
        return max(fitting, key=lambda each: version_order(each.version)).path if fitting else None

    def _may_be_from(self, repository: str, archive: Path) -> bool:
        """Tells apart charts of one name by their digest, if Helm has the repository's index."""
        for name, url in self._repositories.items():
            if url.rstrip("/") == repository.rstrip("/"):
                with contextlib.suppress(OSError):
                    cache = Path(self._settings["HELM_REPOSITORY_CACHE"])
                    index = (cache / f"{name}-index.yaml").read_bytes()
                    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
                    return digest.encode() in index or b"digest" not in index
        return True

    @functools.cached_property
    def _settings(self) -> dict[str, str]:
        """Where the user's Helm keeps its caches and its list of repositories."""
        printed = run_helm(["env"], os.environ, FETCH_LIMITS).stdout
        return dict(re.findall(r'^(HELM_\w+_(?:CACHE|CONFIG))="(.+)"$', printed, re.MULTILINE))

    @functools.cached_property
    def _repositories(self) -> dict[str, str]:
        """The URL of each repository that was added with `helm repo add`, by its name."""
        path = Path(self._settings.get("HELM_REPOSITORY_CONFIG", os.devnull))
        try:
            listed = read_documents(path, "Helm's repositories")[0]["repositories"]
            return {each["name"]: each["url"] or "" for each in listed}
        except (InputError, LookupError, TypeError):
            return {}

    @functools.cached_property
    def _archives(self) -> list[CachedArchive]:
        """The charts in the cache. Helm 3 keeps them by name, and Helm 4 by digest."""
        patterns = {"HELM_REPOSITORY_CACHE": "*.tgz", "HELM_CONTENT_CACHE": "*/*.chart"}
        return [
            CachedArchive(str(metadata.get("name")), str(metadata.get("version")), path)
            for setting, pattern in patterns.items()
            if setting in self._settings
            for path in sorted(Path(self._settings[setting]).glob(pattern))
            if isinstance(metadata := _metadata_in(path), dict)
        ]


def _metadata_in(archive: Path) -> Any:
    """Reads an archive's Chart.yaml, which Helm packs first. Returns None for a damaged archive."""
    damaged = (OSError, EOFError, zlib.error, tarfile.TarError, InputError, IndexError)
    with contextlib.suppress(*damaged), tarfile.open(archive, "r:gz") as tar:
        for member in tar:
            if member.name.partition("/")[2] == "Chart.yaml" and (file := tar.extractfile(member)):
                return parse_documents(file.read(MAX_BYTES), "Chart.yaml", [])[0]
    return None
