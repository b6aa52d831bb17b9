"""Merges a release's values as Helm does, and turns them into a request to render."""

import contextlib
import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.model import (
    HelmRelease,
    Parameter,
    ValuesLayer,
)
from trimtab.features.apply.logic.gitops.parsing import (
    ABSENT,
    FieldPath,
    YamlNode,
    decode,
    parse,
    parse_inline,
    put,
)
from trimtab.features.apply.logic.gitops.yaml_edits import YamlStyle, as_data
from trimtab.features.apply.model.rendering import HelmChart, RenderRequest

_PLAIN = re.compile(r"[+-]?[\w.][\w.+-]*", re.ASCII)  # Any other scalar can only be a string.
_TYPED_BY_SET = re.compile(r"true|false|0|-?[1-9]\d*", re.IGNORECASE)
_CONTAINER_TEXT = re.compile(r"^[ -]*(resources|requests|limits|image):", re.MULTILINE)
_STEP = re.compile(r"\[(\d{1,5})\]|((?:\\.|[^.\[\\])+)")


def merged(lower: YamlNode, upper: YamlNode) -> YamlNode:
    """Merges two layers of values. Mappings are joined, and a list or a null replaces the rest."""
    if not (isinstance(lower.value, dict) and isinstance(upper.value, dict)):
        return upper
    changed = {key: merged(lower.at(key), each) for key, each in upper.value.items()}
    return YamlNode(lower.value | changed)


def chart_defaults(chart: HelmChart) -> YamlNode:
    """Returns a chart's default values, with those of each subchart under that subchart's key."""
    below = {key: chart_defaults(each) for key, each in chart.subcharts.items()}
    try:
        own = parse(decode("values.yaml", chart.default_values))
    except InputError:  # Helm may read what this parser refuses. The templates still name keys.
        own = []
    return merged(YamlNode(below), own[0] if own and own[0].mapping else YamlNode({}))


def with_layer(values: YamlNode, layer: ValuesLayer) -> YamlNode:
    """Returns the values after a layer has overridden them."""
    if layer.values.mapping:
        values = merged(values, layer.values)
    for each in layer.parameters:
        if path := parameter_path(each):
            values = put(values, path, _typed(each))
    return values


def parameter_path(parameter: Parameter) -> FieldPath:
    """Parses a name in the syntax of --set, such as `a.b[0].c`."""
    steps = _STEP.findall(parameter.name)
    return tuple(int(index) if index else re.sub(r"\\(.)", r"\1", key) for index, key in steps)


def _typed(parameter: Parameter) -> YamlNode:
    text = parameter.value.text
    if parameter.is_string:
        return YamlNode(text, style='"')
    if text == "null":
        return YamlNode(None)
    if text.startswith("{") and text.endswith("}"):
        items = (Parameter("", YamlNode(each)) for each in text[1:-1].split(","))
        return YamlNode([*map(_typed, items)])
    return YamlNode(text, style="" if _TYPED_BY_SET.fullmatch(text) else '"')


def above_lists(path: FieldPath) -> FieldPath:
    """Cuts a path off at its first list, which a layer of values can only replace whole."""
    return path[: next((n for n, step in enumerate(path) if isinstance(step, int)), len(path))]


def yaml_in_strings(values: YamlNode) -> dict[FieldPath, YamlNode]:
    """Parses the block scalars that hold containers or resources, which some charts take so."""
    found = {}
    for path, node in leaves(values):
        if node.style == "|" and node.source and _CONTAINER_TEXT.search(node.text):
            with contextlib.suppress(InputError):
                documents = parse_inline(node)
                if len(documents) == 1 and not documents[0].text:
                    found[path] = documents[0]
    return found


def overriding(
    values: YamlNode, changes: Mapping[FieldPath, YamlNode], strings: Collection[FieldPath] = ()
) -> YamlNode:
    """Returns a layer that makes these changes. The values at `strings` are written as text."""
    layer = YamlNode({})
    for path, value in changes.items():
        start = above_lists(next((each for each in strings if path[: len(each)] == each), path))
        if start != path and layer.at(*start) is ABSENT:
            layer = put(layer, start, values.at(*start))
        layer = put(layer, path, value)
    for path in strings:
        if (node := layer.at(*path)) is not ABSENT:
            text = "".join(f"{line}\n" for line in YamlStyle().block(as_data(node)))
            layer = put(layer, path, YamlNode(text, style='"'))
    return layer


def as_text(node: YamlNode) -> str:
    """Formats values as YAML in which each scalar has the type that it was written with."""
    if isinstance(node.value, dict):
        pairs = (f"{_quoted(key)}: {as_text(each)}" for key, each in node.value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(node.value, list):
        return "[" + ", ".join(map(as_text, node.value)) + "]"
    if node.value is None:
        return "null"
    return node.value if not node.style and _PLAIN.fullmatch(node.value) else _quoted(node.value)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def leaves(node: YamlNode, path: FieldPath = ()) -> Iterator[tuple[FieldPath, YamlNode]]:
    """Yields each scalar and each null below a node, with its path."""
    if isinstance(node.value, dict):
        for key, each in node.value.items():
            yield from leaves(each, (*path, key))
    elif isinstance(node.value, list):
        for index, each in enumerate(node.value):
            yield from leaves(each, (*path, index))
    else:
        yield path, node


def dotted(path: FieldPath) -> str:
    """Formats a path for a message, as in `sidecars[0].resources`."""
    return "".join(f"[{e}]" if isinstance(e, int) else f".{e}" for e in path).removeprefix(".")


def is_chart_default(release: HelmRelease, layer: ValuesLayer) -> bool:
    """Says whether a layer is the values.yaml of the release's own chart."""
    folder = release.chart.path
    return bool(folder) and layer.path == posixpath.join(folder, "values.yaml")


def render_request(release: HelmRelease, namespace: str) -> RenderRequest:
    """Builds the request that renders a release with its own values."""
    texts, own_files, values = [], [], YamlNode({})
    for layer in release.layers:
        source = layer.values.source if layer.path else None
        text = source.text.removeprefix("\ufeff") if source else as_text(layer.values)
        if is_chart_default(release, layer):
            own_files += [("values.yaml", text)] if source else []
            continue
        if layer.values.mapping:
            texts.append(text)
        values = with_layer(values, layer)
        if paths := [above_lists(p) for each in layer.parameters if (p := parameter_path(each))]:
            texts.append(as_text(overriding(values, {p: values.at(*p) for p in paths if p})))
    return RenderRequest(
        release.chart,
        release.name,
        namespace,
        tuple(texts),
        tuple(own_files),
        release.kube_version,
        release.api_versions,
    )
