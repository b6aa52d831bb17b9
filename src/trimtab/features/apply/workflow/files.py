"""Plans the edits of `apply --files` to a folder of manifests and Helm values."""

from pathlib import Path

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.file_cache import FolderTooLarge
from trimtab.features.apply.logic.gitops.planner import plan
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.readers.helm import Helm
from trimtab.features.apply.readers.manifest_folder import ManifestFolder
from trimtab.features.recommend.model.report import Report


def plan_files(report: Report, folder: Path, settings: FileSettings | None = None) -> FilePlan:
    """Plans the edits that carry a report into a folder, without writing anything."""
    settings = settings or FileSettings()
    charts, version = dict(settings.charts), report.cluster.kubernetes
    try:
        with Helm(charts, fetch=settings.fetch_charts, kube_version=version) as renderer:
            return plan(report, ManifestFolder(folder), settings, renderer)
    except FolderTooLarge as error:
        raise InputError(f"cannot edit {folder}: {error}; give --files a smaller folder") from None
