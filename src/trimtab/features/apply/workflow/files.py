"""`apply --files`: carry a report into a folder of manifests."""

from pathlib import Path

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.file_cache import FolderTooLarge
from trimtab.features.apply.logic.gitops.planner import plan
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.readers.manifest_folder import ManifestFolder
from trimtab.features.apply.workflow.manifest_files import write
from trimtab.features.recommend.model.report import Report


def plan_files(report: Report, folder: Path) -> FilePlan:
    """Only reads."""
    try:
        return plan(report, ManifestFolder(folder))
    except FolderTooLarge as error:
        raise InputError(f"cannot edit {folder}: {error}; give --files a smaller folder") from None


def write_files(plan: FilePlan) -> None:
    """All of its files or none, and only if they are as they were read."""
    write(plan.files)
