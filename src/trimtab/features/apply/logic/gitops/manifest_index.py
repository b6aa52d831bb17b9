"""Narrows down the objects that a patch may apply to, so that it need not be tried on them all."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trimtab.features.apply.logic.gitops.manifests import Manifest
from trimtab.features.apply.logic.gitops.parsing import YamlNode

Trait = tuple[str, ...]  # such as ("name", "api") or ("labels", "tier", "web")

_ESCAPED_DOT = re.compile(r"\[\.\]|\\\.")
_EQUALITY = re.compile(r"(?:^|,) *([\w./-]+) *==? *([\w.-]+) *(?=,|$)")
_SELECTORS = {"labels": "labelSelector", "annotations": "annotationSelector"}


class ManifestIndex:
    """Maps names, kinds and labels to the positions of the objects that have or once had them."""

    def __init__(self) -> None:
        self._positions: dict[Trait, set[int]] = defaultdict(set)
        self._indexed: int = 0
        self.changed: set[int] = set()  # since the last search

    def candidates(self, manifests: Sequence[Manifest], traits: Sequence[Trait]) -> Sequence[int]:
        """Returns positions that include every object with all of the traits."""
        if not traits:
            return range(len(manifests))
        for position in self.changed.union(range(self._indexed, len(manifests))):
            for trait in _traits_of(manifests[position]):
                self._positions[trait].add(position)
        self._indexed, self.changed = len(manifests), set()
        fewest = min((self._positions[trait] for trait in traits), key=len)
        return sorted(fewest)


def _traits_of(manifest: Manifest) -> Iterator[Trait]:
    yield "kind", manifest.kind
    for namespace, name in manifest.names:
        yield from (("name", name), ("namespace", namespace or "default"))
    for section in _SELECTORS:
        pairs = manifest.tree.at("metadata", section).mapping
        yield from ((section, key, value.text) for key, value in pairs.items())


def required_traits(target: YamlNode, patch: Manifest) -> list[Trait]:
    """Lists what an object must have for a patch to apply. A pattern requires nothing."""
    if not isinstance(target.value, dict):
        return [("name", patch.name), ("namespace", patch.namespace or "default")]
    traits: list[Trait] = []
    for key in ("kind", "name", "namespace"):
        pattern = target.at(key).text.removeprefix("^").removesuffix("$")
        if re.fullmatch(r"[\w-]+", _ESCAPED_DOT.sub("-", pattern)):
            traits.append((key, _ESCAPED_DOT.sub(".", pattern)))
    for section, key in _SELECTORS.items():
        traits += [(section, *pair) for pair in _EQUALITY.findall(target.at(key).text)]
    return traits
