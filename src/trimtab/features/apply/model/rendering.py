"""Defines how pure code asks for Helm charts to be read and rendered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class ChartReference(NamedTuple):
    """Says where a release's chart is: at a path on disk, or in a chart repository."""

    name: str = ""  # as `--chart NAME=PATH` names the chart
    version: str = ""  # an exact version or a range; empty for the newest
    repository: str = ""  # an https:// or oci:// URL, without the chart's name
    path: str = ""  # an absolute path of a folder or a .tgz


@dataclass(frozen=True, eq=False)
class HelmChart:
    """Holds a chart that was found, with its dependencies."""

    name: str
    version: str
    files: Mapping[str, bytes]  # by path within the chart, except for those under charts/
    subcharts: Mapping[str, "HelmChart"]  # by their key in the values: the alias, or the name
    notes: tuple[str, ...] = ()  # for the user, such as that this is another version

    @property
    def default_values(self) -> bytes:
        return self.files.get("values.yaml", b"")


class RenderRequest(NamedTuple):
    """Holds all that decides the output of one run of `helm template`."""

    chart: ChartReference
    release: str
    namespace: str
    # YAML or JSON texts, like files given to --values: the last wins. Values never go on a command
    # line, so the caller merges any --set parameters into these.
    values: tuple[str, ...] = ()
    # Texts that stand in for the chart's own files, by path within the chart, as in "values.yaml".
    edited_files: tuple[tuple[str, str], ...] = ()
    kube_version: str = ""  # if the release sets its own
    api_versions: tuple[str, ...] = ()  # besides the common ones
    check_schema: bool = True  # whether the values must meet the chart's values.schema.json


class HelmFailure(NamedTuple):
    """Says why a chart could not be found or rendered. The reason never quotes a value."""

    reason: str


class ChartRenderer(Protocol):
    """Finds charts and renders releases. Each answer is remembered for the rest of the run."""

    def chart(self, reference: ChartReference) -> HelmChart | HelmFailure:
        """Finds a chart, and returns its files and subcharts."""

    def render(self, requests: Sequence[RenderRequest]) -> list[str | HelmFailure]:
        """Renders releases in parallel, and returns the manifests of each, in the same order.

        The manifests include hooks, but neither tests nor the folder crds/. They may hold Secrets,
        so they must never be shown. Raises InputError if Helm is needed and is not installed.
        """
