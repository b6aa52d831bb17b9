"""Describes what a repository deploys: Helm releases and folders of manifests, by cluster.

Each release or folder goes to one destination. What goes to two clusters is listed twice, and the
two entries hold the same YAML nodes. That is how a shared value is recognised.
"""

from dataclasses import dataclass, field
from typing import Literal

from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode
from trimtab.features.apply.logic.gitops.substitution import FluxVariables
from trimtab.features.apply.model.rendering import ChartReference


@dataclass(frozen=True)
class Destination:
    """Identifies a cluster as the repository names it.

    With no field set, it is whichever cluster the Argo CD, Flux or Helm that deploys it runs in.
    """

    name: str = ""  # Argo CD's name for the cluster, or the NAME of Flux's clusters/NAME
    server: str = ""  # the address of its API server
    unknown: str = ""  # set if this stands for any number of clusters, and says what picks them
    folder: str = field(default="", compare=False)  # the folder that belongs to this cluster

    @property
    def is_anonymous(self) -> bool:
        return not (self.name or self.server or self.unknown)


@dataclass(frozen=True, eq=False)
class Parameter:
    """Holds one value that is given as with Helm's --set."""

    name: str  # in --set's syntax, such as a.b[0].c
    value: YamlNode  # a scalar, which has no source if it cannot be edited
    is_string: bool = False  # as with --set-string


@dataclass(frozen=True, eq=False)
class ValuesLayer:
    """Holds one source of a release's values: a file, inline values or a list of parameters."""

    name: str  # for messages: the file's name, or the field and its location
    values: YamlNode = ABSENT  # a mapping; its nodes know their file, also inside a block scalar
    parameters: tuple[Parameter, ...] = ()  # applied in order, after `values`
    path: str = ""  # set if the layer is a whole file, which may be empty
    read_only: str = ""  # why it cannot be edited, to follow its name: "is encrypted"
    unread: bool = False  # its values are not known, and `read_only` says why


@dataclass(frozen=True, eq=False, kw_only=True)
class HelmRelease:
    """Describes one release of a chart in one cluster."""

    name: str
    namespace: str  # empty if the repository does not say
    chart: ChartReference
    layers: tuple[ValuesLayer, ...] = ()  # each overrides those before it and the chart's own
    # Mappings in the form of a kustomization, applied in order to what the chart renders.
    post_renderers: tuple[YamlNode, ...] = ()
    destination: Destination = Destination()
    origin: str = ""  # for messages: "Application shop (apps/shop.yaml:1)"
    declaration: YamlNode = ABSENT  # the mapping in which inline values can be added
    inline_key: str = ""  # the key of `declaration` that would hold them, or keys joined with dots
    uncertainty: str = ""  # why it may not be deployed as described, so that nothing is edited
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class DeployedFolder:
    """Describes a folder of manifests that one Application or Flux Kustomization deploys."""

    path: str  # absolute
    resources: tuple[str, ...]  # absolute: the folder if it has a kustomization, or else its files
    # A mapping in the form of a kustomization, applied on top: `patches`, `components` (relative
    # to `path`), `namespace`, `namePrefix`, `nameSuffix`, `commonLabels`, `commonAnnotations`.
    overlay: YamlNode = ABSENT
    variables: FluxVariables | None = None  # substituted in the objects last of all
    default_namespace: str = ""  # for objects that name none
    destination: Destination = Destination()
    tool: Literal["Argo CD", "Flux"] = "Argo CD"
    origin: str = ""  # for messages: "Application shop (apps/shop.yaml:1)"
    declaration: YamlNode = ABSENT  # the mapping, as it is written, that holds its `patches`
    patches_at: tuple[str, ...] = ("patches",)  # the path from `declaration` to that list
    uncertainty: str = ""  # why it may not be deployed as described, so that nothing is edited


@dataclass(eq=False)
class Deployments:
    """Lists all that a repository deploys."""

    releases: list[HelmRelease] = field(default_factory=list)
    folders: list[DeployedFolder] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # what was not followed, and why
    # What was not followed although it may deploy any file of the repository to any cluster.
    unbounded: list[str] = field(default_factory=list)

    def extend(self, other: "Deployments") -> None:
        self.releases += other.releases
        self.folders += other.folders
        self.unread += other.unread
        self.unbounded += other.unbounded


Deployed = HelmRelease | DeployedFolder
