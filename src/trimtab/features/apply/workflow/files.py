"""Plans the edits of `apply --files` to a folder of manifests."""

from pathlib import Path

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.file_cache import FolderTooLarge
from trimtab.features.apply.logic.gitops.planner import plan
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.readers.manifest_folder import ManifestFolder
from trimtab.features.recommend.model.report import Report


def plan_files(report: Report, folder: Path, settings: FileSettings | None = None) -> FilePlan:
    """Plans the edits that carry a report into a folder, without writing anything."""
    try:
        return plan(report, ManifestFolder(folder))
    except FolderTooLarge as error:
        raise InputError(f"cannot edit {folder}: {error}; give --files a smaller folder") from None
