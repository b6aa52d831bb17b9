"""Lists a folder of manifests, and what else in its Git repository may deploy them."""

import functools
import os
import re
import stat
from pathlib import Path

from trimtab.base.documents import MAX_BYTES
from trimtab.base.errors import InputError
from trimtab.base.text import decode_text
from trimtab.features.apply.logic.gitops.file_cache import KUSTOMIZATIONS, FolderTooLarge

MAX_FILES = 1_000_000

_SUFFIXES = (".yaml", ".yml", ".json")
_SKIPPED = {".git", ".terraform", ".venv", "node_modules"}
_REMOTE = re.compile(r"^\s*url\s*=\s*(\S+)", re.MULTILINE)


class ManifestFolder:
    """Lists and reads manifests. It follows a folder symlink only if a kustomization names it."""

    def __init__(self, folder: Path) -> None:
        if not os.path.isdir(folder):  # noqa: PTH112 (Path's own raises if it is forbidden)
            raise InputError(f"{folder} is not a folder; give --files the folder of the manifests")
        self.resolve = functools.cache(_resolve)
        self.folder = self.resolve(str(folder))
        own = Path(self.folder)
        top = next((p for p in (own, *own.parents) if self.exists(str(p / ".git"))), own)
        self.repository = top.as_posix()
        self.remotes = _remotes(top / ".git")
        self.repository_files: list[str] = []
        self.folders: list[str] = []
        self.manifests: list[str] = []
        self.kustomizations: list[str] = []
        self.charts: list[str] = []
        self._seen = 0
        self._list(own, inside=True)
        if top != own:
            self._list(top, inside=False)

    def _list(self, top: Path, *, inside: bool) -> None:
        def refuse(error: OSError) -> None:
            if inside:
                problem = f"cannot list {error.filename}: {error.strerror}"
                raise InputError(f"{problem}; check its permissions")

        for place, folders, names in os.walk(top, onerror=refuse):
            here = Path(place).as_posix().rstrip("/")
            self._seen += len(names) + 1
            if self._seen > MAX_FILES:
                raise FolderTooLarge(f"it or its repository has over {MAX_FILES:,} files")
            folders[:] = sorted(
                name for name in folders if name not in _SKIPPED and f"{here}/{name}" != self.folder
            )
            found = [f"{here}/{name}" for name in KUSTOMIZATIONS if name in names]
            self.kustomizations += found[:1]
            self.charts += [here] * ("Chart.yaml" in names)
            self.folders.append(here)
            files = [f"{here}/{name}" for name in sorted(names) if name.lower().endswith(_SUFFIXES)]
            self.repository_files += files
            if inside:
                self.manifests += files

    def exists(self, path: str) -> bool:
        return os.path.exists(path)  # noqa: PTH110 (Path's own raises for a name that is too long)

    def read(self, path: str) -> bytes:
        try:
            status = Path(path).stat()
            if not stat.S_ISREG(status.st_mode):
                raise InputError("it is not a regular file")
            if status.st_size > MAX_BYTES:
                raise InputError(f"it is over {MAX_BYTES // 2**20} MiB")
            return Path(path).read_bytes()
        except OSError as error:
            raise InputError(str(error.strerror).lower()) from None


def _remotes(git: Path) -> list[str]:
    """Lists the URLs of a repository's remotes. In a linked working tree, `git` is a file."""
    try:
        if git.is_file():
            git = git.parent / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
            if (git / "commondir").is_file():
                git /= os.fsdecode((git / "commondir").read_bytes()).strip()
        return _REMOTE.findall(decode_text((git / "config").read_bytes()))
    except (OSError, ValueError):
        return []


def _resolve(path: str) -> str:
    """Resolves symbolic links. Unlike Path.resolve, it does not raise for a loop of them."""
    return Path(os.path.realpath(path.replace("\0", "?"))).as_posix()
