"""Collects all that a repository deploys, whichever tool deploys it."""

from trimtab.features.apply.logic.gitops.deployments.argo import argo_deployments
from trimtab.features.apply.logic.gitops.deployments.chart_defaults import (
    with_shared_defaults_read_only,
)
from trimtab.features.apply.logic.gitops.deployments.flux import follow_flux
from trimtab.features.apply.logic.gitops.deployments.helm_charts import follow_helm_charts
from trimtab.features.apply.logic.gitops.deployments.model import Deployments
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.model.rendering import ChartRenderer


def find_deployments(
    cache: FileCache, settings: FileSettings, renderer: ChartRenderer | None = None
) -> Deployments:
    """Lists the repository's Helm releases and deployed folders, always in the same order.

    The renderer is used only for a chart whose templates are Argo CD Applications.
    """
    repository, found = Repository(cache), Deployments()
    found.extend(argo_deployments(repository, renderer))
    found.extend(follow_flux(repository))
    found.extend(follow_helm_charts(repository, found.folders))
    found.releases = with_shared_defaults_read_only(repository, found.releases)
    found.unread += repository.unread
    return found
