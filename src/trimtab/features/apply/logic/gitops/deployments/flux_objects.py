"""Builds folders as Flux does, and looks up the sources and ConfigMaps that Flux objects name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.base.text import readable
from trimtab.features.apply.logic.gitops.deployments.model import Destination
from trimtab.features.apply.logic.gitops.kustomize import Build, Kustomize
from trimtab.features.apply.logic.gitops.manifests import Manifest, objects_in
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode, put
from trimtab.features.apply.logic.gitops.substitution import FluxVariables

FLUX_TEXT = re.compile(r"toolkit\.fluxcd\.io/|source\.extensions\.fluxcd\.io/")
WHOLE_FILE = "<file>"  # in a generated ConfigMap's data, the key that holds a file's path

_WANTED_TEXT = re.compile(rf"{FLUX_TEXT.pattern}|kind\W+ConfigMap")
_Key = tuple[Destination | None, str, str, str | None]  # a cluster, kind, name and namespace


def is_kustomization(manifest: Manifest) -> bool:
    return (manifest.group, manifest.kind) == ("kustomize.toolkit.fluxcd.io", "Kustomization")


def is_helm_release(manifest: Manifest) -> bool:
    return (manifest.group, manifest.kind) == ("helm.toolkit.fluxcd.io", "HelmRelease")


def destination_of(manifest: Manifest, own: Destination) -> Destination:
    """Returns the cluster that a Kustomization or HelmRelease deploys to from the cluster `own`."""
    config = manifest.tree.at("spec", "kubeConfig")
    name = config.at("secretRef", "name").text or config.at("configMapRef", "name").text
    # Cluster API names the Secret of each cluster NAME-kubeconfig.
    return Destination(name=name.removesuffix("-kubeconfig")) if name else own


class FluxKustomize(Kustomize):
    """Builds only the objects of Flux, and ConfigMaps, including generated ones."""

    def objects(self, path: str) -> list[YamlNode]:
        if not _WANTED_TEXT.search(self._cache.peek(path).text):
            return []
        return objects_in(self._cache.documents(path))

    def generate(self, build: Build, path: str, config: YamlNode) -> None:
        for generator in config.at("configMapGenerator").items:
            metadata = {key: generator.at(key) for key in ("name", "namespace")}
            fields = {"apiVersion": YamlNode("v1"), "kind": YamlNode("ConfigMap")}
            data = dict(self._data(path, generator))
            fields |= {"metadata": YamlNode(metadata), "data": YamlNode(data)}
            new = replace(Manifest.of(YamlNode(fields)), written=generator)
            behavior = generator.at("behavior").text
            if behavior not in ("merge", "replace"):
                build.manifests.append(new)
                continue
            for index, old in enumerate(build.manifests):
                if old.is_named_by(new):
                    kept = old.tree.at("data").mapping if behavior == "merge" else {}
                    tree = put(old.tree, ("data",), YamlNode(kept | data))
                    build.manifests[index] = replace(old, tree=tree)

    def _data(self, path: str, generator: YamlNode) -> Iterator[tuple[str, YamlNode]]:
        cache, lines = self._cache, []
        for each in generator.at("envs").items:
            try:
                source = cache.peek(cache.resolve_from(path, each.text))
                lines += readable(source.text).splitlines()
            except InputError:
                continue  # Kustomize fails too, so Flux deploys nothing.
        for line in (*lines, *(each.text for each in generator.at("literals").items)):
            key, equals, value = line.lstrip("\ufeff \t").partition("=")
            if equals and not key.startswith("#"):
                yield key, YamlNode(value if line in lines else value.strip("\"'"))
        for each in generator.at("files").items:
            key, _, file = each.text.rpartition("=")
            whole = YamlNode({WHOLE_FILE: YamlNode(cache.resolve_from(path, file))})
            yield key or posixpath.basename(file), whole


class FluxObjects:
    """Indexes the objects that Flux deploys, by cluster, kind and name."""

    def __init__(self, written: Iterable[Manifest]) -> None:
        # The cluster None holds the objects as they are written, wherever they go.
        # Under the namespace None are those of every namespace.
        self._named: dict[_Key, list[Manifest]] = defaultdict(list)
        self._artifacts: dict[tuple[Destination | None, str], YamlNode] = {}
        # For an object whose variables were replaced: the object before that, and the variables.
        self.substituted: dict[Manifest, tuple[Manifest, FluxVariables]] = {}
        self.add(None, written)

    def add(self, cluster: Destination | None, manifests: Iterable[Manifest]) -> None:
        for each in manifests:
            # Kustomize may or may not rename a reference along with its object.
            for name in {name for _, name in each.names}:
                for namespace in (None, each.namespace):
                    self._named[cluster, each.kind, name, namespace].append(each)
            if each.kind == "ArtifactGenerator":
                for artifact in each.tree.at("spec", "artifacts").items:
                    self._artifacts[cluster, artifact.at("name").text] = artifact

    def _find(
        self, cluster: Destination | None, user: Manifest, reference: YamlNode
    ) -> list[Manifest]:
        namespace = reference.at("namespace").text or user.namespace
        key = cluster, reference.at("kind").text, reference.at("name").text
        return self._named[*key, namespace] or self._named[*key, "" if namespace else None]

    def source(self, cluster: Destination, user: Manifest, reference: YamlNode) -> Manifest | None:
        """Returns the source that `user` names. Sources are often applied by hand, or by Helm."""
        if found := self._find(cluster, user, reference):
            return found[-1]
        found = self._find(None, user, reference)
        return found[0] if len({each.tree.at("spec", "url").text for each in found}) == 1 else None

    def config_map(
        self, cluster: Destination, user: Manifest, reference: YamlNode
    ) -> Manifest | None:
        """Returns the ConfigMap that `user` names, if it is deployed once and is not encrypted."""
        found = self._find(cluster, user, reference)
        if reference.at("kind").text != "ConfigMap" or len({each.written for each in found}) != 1:
            return None
        return None if found[-1].tree.at("sops").mapping else found[-1]

    def artifact(self, cluster: Destination, name: str) -> YamlNode:
        """Returns the entry of an ArtifactGenerator that makes an ExternalArtifact."""
        return self._artifacts.get((cluster, name)) or self._artifacts.get((None, name), ABSENT)
