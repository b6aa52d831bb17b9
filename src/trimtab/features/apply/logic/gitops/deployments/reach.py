"""Works out which of a repository's clusters a report is of, and what is deployed to it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from trimtab.base.errors import InputError
from trimtab.base.grouping import group_by
from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.deployments.model import (
    Deployed,
    DeployedFolder,
    Deployments,
    Destination,
)
from trimtab.features.apply.logic.gitops.deployments.repository import RepositoryFiles
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.kustomize import references
from trimtab.features.recommend.model.report import Cluster

_Match = TypeVar("_Match")

IN_CLUSTER = "in-cluster"  # Argo CD's name for the cluster that it runs in

# What EKS, eksctl, GKE, kind, k3d, kubeadm and AKS put around a cluster's name in a context's.
_CONTEXT = re.compile(
    r"(?:arn:[^/]*:cluster/|gke_[^_]*_[^_]*_|kind-|k3d-|[^@]*@)?"
    r"(.*?)(?:-admin|\.[\w-]+\.eksctl\.io)?",
    re.DOTALL,
)
# A path that `flux bootstrap` was given names no cluster if it ends in one of these words.
_NO_NAME = re.compile(r"clusters?|flux(-system|cd)?|gitops|kubernetes|k8s|deploy|manifests|config")


class Reach:
    """Sorts releases and deployed folders into the report's cluster's, others', and doubtful ones.

    The report's cluster is the one that --cluster-name names. Failing that, it is the one with the
    report's server or context name, or else the only one that the folder reaches, if the
    repository gives that one no name.
    """

    def __init__(
        self,
        cache: FileCache,
        deployments: Deployments,
        cluster: Cluster,
        cluster_name: str | None = None,
    ) -> None:
        self._cache, self.deployments, self._flag = cache, deployments, cluster_name
        everything: list[Deployed] = [*deployments.releases, *deployments.folders]
        destinations = {each.destination for each in everything}
        self._servers: dict[str, set[str]] = defaultdict(set)  # by the cluster's name
        for each in destinations:
            if each.name and each.server:
                self._servers[each.name].add(_address(each.server))
        self._labels = {self._key(each): _label(each) for each in sorted(destinations, key=repr)}
        self._in_folder: dict[str, bool] = {}
        context = cluster.name if cluster.source in ("prometheus", "recording") else ""
        self._names = [cluster_name] if cluster_name else _names_in(context)
        self._ours = self._named(destinations, cluster_name or cluster.server or "")
        self.is_named = bool(self._ours)  # and not just the only cluster in sight
        known = sorted(self._labels[self._key(e)] for e in destinations if not e.unknown)
        self._choices = some_of([*dict.fromkeys(known)], 8)
        self._rivals = _rivals(everything)
        if not self._ours and not cluster_name:
            self._ours = self._unnamed_cluster(everything)
        elif not self._ours and not any(each.unknown for each in destinations):
            anonymous = (each for each in everything if each.destination.is_anonymous)
            if destinations <= {Destination()} or any(map(self._has_our_name, anonymous)):
                self._ours = {Destination()}
            else:
                raise InputError(
                    f"the repository deploys to no single cluster named {cluster_name}; give "
                    f"--cluster-name one of {self._choices}"
                )

    def _key(self, destination: Destination) -> Destination:
        """Returns one value for all the ways in which the repository names a cluster."""
        servers = self._servers.get(destination.name, set())
        if destination.unknown or not (destination.server or len(servers) == 1):
            return destination
        return Destination(server=_address(destination.server or min(servers)))

    def _named(self, destinations: set[Destination], server: str) -> set[Destination]:
        """Finds the cluster that has the report's server or name. It is none if they disagree."""
        known = [each for each in destinations if not each.unknown]
        found = {self._key(e) for e in known if e.server and _address(e.server) == _address(server)}
        for name in self._names:
            if named := {self._key(e) for e in known if _label(e).lower() == name.lower()}:
                # One Application may give only the cluster's name, and another only its server.
                agree = len(named) == 1 and not (found and min(named, key=repr).server)
                return found | named if agree else found if found <= named else set()
        return found

    def _unnamed_cluster(self, everything: list[Deployed]) -> set[Destination]:
        """Finds the only cluster that the folder reaches, if the repository gives it no name."""
        folder = f"{self._cache.files.folder}/"
        for candidates in (
            everything,
            [e for e in everything if folder.startswith(f"{e.destination.folder or '?'}/")],
            filter(self._uses_the_folder, everything),
        ):
            found = {each.destination for each in candidates}
            if len(found) == 1 and all(map(_is_unnamed, found)):
                return found
        return set()

    def _uses_the_folder(self, deployed: Deployed) -> bool:
        return any(map(self._leads_into_folder, _paths(deployed)))

    def _leads_into_folder(self, path: str) -> bool:
        """Says whether a path is in the folder, or is a kustomization that builds on it."""
        cache, pending, seen = self._cache, [path], {path}
        while pending and path not in self._in_folder:
            each = pending.pop()
            if self._in_folder.get(each) or cache.is_in_folder(f"{each}/"):
                self._in_folder[path] = True
            elif each not in self._in_folder and (inner := _kustomization(cache, each)):
                new = set(references(cache, inner)) - seen
                seen |= new
                pending += new
        if path not in self._in_folder:
            self._in_folder |= dict.fromkeys(seen, False)
        return self._in_folder[path]

    def is_ours(self, deployed: Deployed) -> bool:
        return self._key(deployed.destination) in self._ours

    def is_elsewhere(self, deployed: Deployed) -> bool:
        """Says whether a release or folder surely goes to another cluster than the report's."""
        to = deployed.destination
        if to.unknown or to.is_anonymous or self.is_ours(deployed):
            return False
        return bool(self._ours)

    def doubt(self, deployed: Deployed | None) -> str:
        """Says why an edit for this release or folder may reach another cluster, or "" if none can.

        None stands for a manifest that nothing in the repository is known to deploy.
        """
        if self.deployments.unbounded and not self._flag:
            return (
                f"Any file may be deployed to other clusters by {self.deployments.unbounded[0]}. "
                "If this workload's files reach this cluster alone, name it with --cluster-name."
            )
        if deployed is None:
            return ""
        if self.is_ours(deployed):
            return self._doubt_among_rivals(deployed)
        to = deployed.destination
        if to.unknown:
            return (
                f"{deployed.origin} goes to {to.unknown}, which the repository does not list. Give "
                "each cluster a path or a values file of its own, named with {{name}}."
            )
        if self.is_elsewhere(deployed):
            return (
                f"{deployed.origin} goes to cluster {_label(to)}, and the report is of "
                f"{self._labels[min(self._ours, key=repr)]}. If that is wrong, give --cluster-name."
            )
        where = "the cluster that it is applied in" if to.is_anonymous else f"cluster {_label(to)}"
        return (
            f"{deployed.origin} goes to {where}, and nothing shows that the report is of that one. "
            f"Say which cluster it is of with --cluster-name: {self._choices}."
        )

    def _doubt_among_rivals(self, deployed: Deployed) -> str:
        """Says why an Application is in doubt, if other clusters have their own copy of it."""
        rivals = self._rivals.get(deployed, [])
        if not rivals or [*filter(self._has_our_name, rivals)] == [deployed]:
            return ""
        names = [self._names_of(each) for each in rivals]
        choices = sorted(set().union(*names) - set.intersection(*names))
        return (
            f"{some_of([each.origin for each in rivals], 3)} deploy the same objects, each to the "
            f"cluster that it is applied in, and nothing shows that {deployed.origin} is this "
            "cluster's. Name the folder or file of this cluster's Application with "
            f"--cluster-name: {some_of(choices, 8)}."
        )

    def narrow(
        self, matches: Iterable[_Match], deployed: Callable[[_Match], Deployed | None] | None = None
    ) -> list[_Match]:
        """Keeps, of the places that define one workload, those likeliest to be this cluster's.

        `deployed` gives a match's release or folder, if the match is not one itself.
        """
        of: dict[int, Deployed | None] = {}
        matches = list(matches)
        for number, each in enumerate(matches):
            found = deployed(each) if deployed else each
            assert found is None or isinstance(found, Deployed)
            if not (found and self.is_elsewhere(found)):
                of[number] = found
        ours = {n: each for n, each in of.items() if each and self.is_ours(each)}
        if len(ours) > 1:  # They cannot share a cluster, so each has an Argo CD of its own.
            named = [n for n, each in ours.items() if self._has_our_name(each)]
            if len(named) == 1:
                return [matches[named[0]]]
        return [matches[number] for number in (ours if ours and self.is_named else of)]

    def _has_our_name(self, deployed: Deployed) -> bool:
        """Says whether a folder or file that is deployed is named for the report's cluster."""
        return not self._names_of(deployed).isdisjoint(self._names)

    def _names_of(self, deployed: Deployed) -> set[str]:
        """Lists the names of the folders and files behind a release or a deployed folder."""
        top = cast("RepositoryFiles", self._cache.files).repository
        steps = {step for path in _paths(deployed) for step in path.removeprefix(top).split("/")}
        return {re.sub(r"^values[-.]|\.ya?ml$", "", step) for step in steps}


def _is_unnamed(destination: Destination) -> bool:
    is_generic = destination.folder and _NO_NAME.fullmatch(destination.name)
    return destination.is_anonymous or bool(is_generic)


def _rivals(everything: list[Deployed]) -> dict[Deployed, list[Deployed]]:
    """Groups the in-cluster Applications that deploy the same objects, and so share no cluster."""

    def objects(each: Deployed) -> tuple[str, ...]:
        if not isinstance(each, DeployedFolder):
            return each.namespace, each.name, each.chart.name
        renamed = (each.overlay.at(key).text for key in ("namespace", "namePrefix", "nameSuffix"))
        return each.default_namespace, each.path, *each.resources, *renamed

    in_cluster = (
        e for e in everything if e.destination.is_anonymous and e.origin.startswith("Application")
    )
    groups = group_by(in_cluster, objects).values()
    return {e: group for group in groups if len({m.origin for m in group}) > 1 for e in group}


def _kustomization(cache: FileCache, path: str) -> str | None:
    folder, _, name = path.rpartition("/")
    return cache.kustomization_in(folder if name.lower().startswith("kustomization") else path)


def _paths(deployed: Deployed) -> list[str]:
    """Lists the files and folders that decide what a release or a deployed folder holds."""
    nodes = [deployed.declaration]
    if isinstance(deployed, DeployedFolder):
        components = deployed.overlay.at("components").items
        paths = [*deployed.resources]
        paths += [posixpath.normpath(f"{deployed.path}/{each.text}") for each in components]
    else:
        paths = [deployed.chart.path, *(layer.path for layer in deployed.layers)]
        nodes += [node for layer in deployed.layers for node in layer.values.walk()]
    paths += [part.source.path for node in nodes for part in node.parts if part.source]
    return [path for path in paths if path]


def _label(destination: Destination) -> str:
    return destination.name or _address(destination.server) or IN_CLUSTER


def _address(server: str) -> str:
    """Reduces a server's URL to its host and path, without any password."""
    return re.sub(r"^\w+://([^/]*@)?|:443(?=/|$)", "", server.lower()).rstrip("/")


def _names_in(context: str) -> list[str]:
    """Lists the names that the cluster of a kubeconfig context may have, the likeliest first."""
    match = _CONTEXT.fullmatch(context)
    assert match
    return [name for name in dict.fromkeys([context, match[1]]) if name not in ("", IN_CLUSTER)]
