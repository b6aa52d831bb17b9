"""Substitutes the variables of a Flux Kustomization's `postBuild` in the objects that it builds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from trimtab.features.apply.logic.gitops.manifests import Manifest
from trimtab.features.apply.logic.gitops.parsing import YamlNode

UNKNOWN = "unknown-to-trimtab"  # stands for a value that the repository does not show

_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
# Flux leaves $NAME alone, and turns $${NAME} into ${NAME}. A default may hold a variable.
_VARIABLE = re.compile(r"\$\$|\$\{(\w++)((?:[^{}]|\{[^{}]*+\})*+)\}")
_DEFAULT = re.compile(r"(?::=|:-|=)(.*)", re.DOTALL)


def is_substituted(scalar: YamlNode) -> bool:
    """Says whether a scalar got its value from a variable."""
    source = scalar.source
    return bool(source and scalar.read_only and "${" in source.text[scalar.start : scalar.end])


@dataclass(frozen=True, eq=False)
class FluxVariables:
    """Holds the variables of one Kustomization."""

    values: Mapping[str, str]
    complete: bool = True  # False if a Secret, or a ConfigMap that was not found, may set more

    def applied_to(self, manifest: Manifest) -> Manifest:
        """Returns an object with its variables replaced, unless the object opts out."""
        metadata = manifest.tree.at("metadata")
        if any(metadata.at(part, _SWITCH).text == "disabled" for part in ("labels", "annotations")):
            return manifest
        return replace(manifest, tree=self.in_tree(manifest.tree)).renamed(
            name=self._in_text(manifest.name), namespace=self._in_text(manifest.namespace)
        )

    def in_tree(self, node: YamlNode) -> YamlNode:
        """Copies only the nodes that change. A scalar that changes becomes read-only."""
        if isinstance(node.value, str):
            if (text := self._in_text(node.value)) == node.value:
                return node
            # Kustomize drops needless quotes first, so "${REPLICAS}" becomes a number too.
            style = '"' if "\n" in node.value else ""
            return replace(node, value=text or None, style=style, read_only=True)
        if isinstance(node.value, list):
            items = [self.in_tree(each) for each in node.value]
            return node if items == node.value else YamlNode(items, merged_from=node.parts)
        mapping = {self._in_text(key): self.in_tree(each) for key, each in node.mapping.items()}
        return node if mapping == node.mapping else YamlNode(mapping, merged_from=node.parts)

    def _in_text(self, text: str) -> str:
        return _VARIABLE.sub(self._value, text) if "$" in text else text

    def _value(self, found: re.Match[str]) -> str:
        name, operation = found.groups()
        if not name:
            return "$"
        value = self.values.get(name, "")
        if default := _DEFAULT.fullmatch(operation):
            return value or self._in_text(default[1])
        if operation or not (self.complete or name in self.values):
            return UNKNOWN  # Operations on strings, as in ${NAME:0:3}, are not evaluated.
        return value
