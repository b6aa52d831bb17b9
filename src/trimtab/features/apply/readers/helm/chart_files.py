"""Reads a chart's files from a folder or an archive as Helm would, and packs them again."""

import gzip
import io
import os
import posixpath
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from trimtab.base.text import decode_text
from trimtab.features.apply.readers.helm.process import HelmError

MAX_CHART_BYTES = 100 * 2**20  # unpacked; Helm has the same limit
MAX_CHART_FILES = 20_000

ChartFiles = dict[str, bytes]  # by path within the chart


class ChartBudget:
    """Counts the files of a chart and all its dependencies, and refuses them past the limits."""

    def __init__(self) -> None:
        self.bytes_left = MAX_CHART_BYTES
        self._files_left = MAX_CHART_FILES

    def spend(self, size: int, files: int = 1) -> None:
        self.bytes_left -= size
        self._files_left -= files
        if self.bytes_left < 0 or self._files_left < 0:
            raise HelmError(
                f"the chart has over {MAX_CHART_BYTES // 2**20} MiB or {MAX_CHART_FILES:,} files; "
                "list what it does not need in its .helmignore"
            )


def read_chart(path: Path, budget: ChartBudget) -> ChartFiles:
    """Reads the chart in a folder or a .tgz."""
    try:
        if (path / "Chart.yaml").is_file():
            return dict(_read_folder(path, budget))
        if not path.is_file():
            raise HelmError(f"{path} is neither a folder with a Chart.yaml nor a .tgz; check it")
        budget.spend(path.stat().st_size)
        return unpack(path.read_bytes(), path.name, budget)
    except OSError as error:
        raise HelmError(f"cannot read {error.filename}: {error.strerror}; check it") from None


def unpack(archive: bytes, name: str, budget: ChartBudget) -> ChartFiles:
    """Unpacks a chart's archive in memory. `name` is the archive's name in errors."""
    files = {}
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(archive)).read(budget.bytes_left + 1)
        budget.spend(len(content))
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
            for member in tar:
                budget.spend(0)
                path = posixpath.normpath(member.name.replace("\\", "/").partition("/")[2])
                if member.isfile() and not member.issparse() and (file := tar.extractfile(member)):
                    files[path] = file.read()
    except (OSError, EOFError, zlib.error, tarfile.TarError):
        raise HelmError(f"{name} is not a chart's archive; download it again") from None
    return files


def pack(files: Mapping[str, bytes], target: Path) -> None:
    """Writes an archive for Helm to render. It is not compressed, so that Helm reads it quickly."""
    with tarfile.open(target, "w:gz", compresslevel=0) as tar:
        for path, content in files.items():
            if "\\" in path:  # Helm would take this for a Windows path, and so for another file.
                continue
            member = tarfile.TarInfo(f"chart/{path}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def _read_folder(top: Path, budget: ChartBudget) -> Iterator[tuple[str, bytes]]:
    rules = ["templates/.?*", ".git/"]
    if (ignore := top / ".helmignore").is_file():
        budget.spend(ignore.stat().st_size)
        lines = map(str.strip, decode_text(ignore.read_bytes()).splitlines())
        rules += [line for line in lines if line and not line.startswith("#")]
    for place, folders, names in os.walk(top, followlinks=True):
        here = Path(place).relative_to(top).parts
        budget.spend(0)
        folders[:] = [n for n in folders if not _is_ignored((*here, n), rules, is_folder=True)]
        for name in sorted(names):
            file = Path(place, name)
            if not _is_ignored((*here, name), rules, is_folder=False) and file.is_file():
                budget.spend(file.stat().st_size)
                yield "/".join((*here, name)), file.read_bytes()


def _is_ignored(path: tuple[str, ...], rules: Iterable[str], *, is_folder: bool) -> bool:
    """Applies .helmignore. Unlike in Git, a rule with ! ignores all that it does not match."""
    for rule in rules:
        pattern = rule.removeprefix("!").removesuffix("/").replace("[^", "[!")
        steps = pattern.removeprefix("/").split("/")
        compared = path if "/" in pattern else path[-1:]
        matches = len(steps) == len(compared) and all(map(fnmatchcase, compared, steps))
        if (matches and (is_folder or not rule.endswith("/"))) != rule.startswith("!"):
            return True
    return False
