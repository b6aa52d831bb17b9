"""Adds a patch where only one Application or Flux Kustomization gets it."""

from collections import Counter
from collections.abc import Iterable

from trimtab.features.apply.logic.gitops.deployments.model import DeployedFolder
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.kustomize import Build
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode
from trimtab.features.apply.logic.gitops.yaml_edits import Splice, indented, new_patch


class OwnPatches:
    """Knows which kustomizations and which Applications' patches several of `builds` share."""

    def __init__(self, cache: FileCache, builds: Iterable[Build]) -> None:
        self._cache = cache
        self._uses: Counter[str | YamlNode] = Counter()
        for build in builds:
            self._uses.update(build.layers)
            self._uses.update(_way_to_patches(build.deployment) if build.deployment else ())

    def add(self, build: Build, entry: list[str]) -> list[Splice]:
        """Returns the splices that give a deployed folder a patch, or none if it has no place.

        The patch goes to the overlay that is deployed, or else to the object that deploys it.
        """
        if not (folder := build.deployment):
            return []
        own = self._cache.kustomization_in(folder.path)
        is_overlay = own and self._uses[own] == 1 and own in build.layers and len(build.layers) > 1
        config = self._cache.kustomization(own) if own and is_overlay else ABSENT
        if self._can_extend(config) and not folder.overlay.at("patches").items:
            return new_patch(config, entry)
        way = _way_to_patches(folder)
        if not way or any(self._uses[each] > 1 for each in way):
            return []
        *parents, _ = folder.patches_at
        holder = folder.declaration.at(*parents)
        if holder is not ABSENT:
            return new_patch(holder, entry) if self._can_extend(holder) else []
        if not self._can_extend(folder.declaration):
            return []
        key, item = new_patch(folder.declaration, indented(entry, 2))
        lines = (key.text.replace("patches", name) for name in (parents[0], "  patches"))
        return [key._replace(text="".join(lines)), item]

    def _can_extend(self, mapping: YamlNode) -> bool:
        """Says whether a mapping is in the folder, and written so that `patches` can grow."""
        patches = mapping.at("patches")
        return bool(
            mapping.source
            and self._cache.is_in_folder(mapping.source.path)
            and mapping.entries
            and not (mapping.style or mapping.read_only or (patches.style and patches.items))
        )


def _way_to_patches(folder: DeployedFolder) -> list[YamlNode]:
    """Lists the nodes that exist on the path from a declaration to its list of patches."""
    steps = folder.patches_at
    nodes = (folder.declaration.at(*steps[:depth]) for depth in range(len(steps) + 1))
    return [each for each in nodes if each.source]
