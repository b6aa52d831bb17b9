"""Lists the keys of a release's values that may set a figure. Only a render says which ones do."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, SIDES
from trimtab.base.text import decode_text
from trimtab.features.apply.logic.gitops.helm.values import leaves
from trimtab.features.apply.logic.gitops.parsing import FieldPath, YamlNode
from trimtab.features.apply.model.rendering import HelmChart
from trimtab.k8s.runtimes.substitution import substituted

FIGURE = re.compile(r"(\d+(?:\.\d+)?)([A-Za-z]{0,3})")  # a number and its unit

_BLOCK_KEY = re.compile(r"resources?$|^resources?(?!Preset)[A-Z_]", re.IGNORECASE)
_FIGURE_KEY = re.compile(r"cpu|mem|^ram|Ram|request|limit", re.IGNORECASE)
_SWITCH_KEY = re.compile(r"enabled?$|percent|utili[sz]ation|history|backoff", re.IGNORECASE)
_SCALING_KEY = re.compile(r"min|max|target|average|value|cpu|mem|threshold", re.IGNORECASE)
_BOUND_KEY = re.compile(r"^(min|max)(Replica\w*)?$")
# A marker in such a key could make a template loop that many times.
_COUNT_KEY = re.compile(r"replica|count|shards|nodes|instances|port", re.IGNORECASE)
_FREE_FORM_KEY = re.compile(r"(annotations|labels|selector|env|vars|affinity|context)$", re.I)
_CONTAINER_KEYS = {"image", "resourcesPreset", "securityContext", "containerSecurityContext"}
_REFERENCE = re.compile(rb"\.Values((?:\)?\.\w+)+)")
_FIELD_NAME = re.compile(rb"""[."](\w*(?:[cC]pu|CPU|[mM]em|[rR]esources)\w*)""")
_KEY_LINE = re.compile(r"( *)(#+ ?)?( *)([\w-]+):(?: |$)")
_MOST_GUESSES = 5_000


class CandidateKey(NamedTuple):
    """Describes one scalar of the values that is tried with a marker."""

    path: FieldPath
    before: str = ""  # the marker's text before its number
    after: str = ""  # and after it, such as a unit
    block: FieldPath | None = None  # set if the key is part of a mapping in `resources`' form

    def marker(self, number: int) -> YamlNode:
        text = f"{self.before}{number}{self.after}"
        return YamlNode(text, style="" if text.isdigit() else '"')


class SoughtFigures(NamedTuple):
    """Holds what the output has today in the fields that are to change."""

    containers: Collection[str]  # their names
    sizes: Collection[str]
    scaling: Collection[str]  # autoscalers' targets and bounds
    heap_flags: Collection[str]


def likely_keys(
    values: YamlNode, named: Iterable[FieldPath], sought: SoughtFigures
) -> list[CandidateKey]:
    """Lists the keys to try first. `named` are those in the chart's templates and comments."""
    blocks, scalars = [], []
    for path, node in _collections(values):
        key, parent = str(path[-1]) if path else "", str(path[-2]) if path[1:] else ""
        if node.mapping.keys() & set(SIDES) or _BLOCK_KEY.search(key) or parent == "resources":
            blocks += [] if key in SIDES or (parent == "resources" and node.mapping) else [path]
        if node.mapping.keys() & set(SIDES):
            blocks.append(path)
        if (
            node.mapping.keys() & _CONTAINER_KEYS
            or parent.lower().endswith(("containers", "sidecars"))
            or key in sought.containers
        ):
            blocks.append((*path, "resources"))
    for path in (*named, *(path for path, _ in leaves(values))):
        key = str(path[-1]) if path else ""
        if key in SIDES:
            blocks.append(path[:-1])
        elif _BLOCK_KEY.search(key):
            blocks.append(path)
        elif (_FIGURE_KEY.search(key) and not _SWITCH_KEY.search(key)) or (
            sought.scaling and _BOUND_KEY.search(key)
        ):
            scalars.append(path)
        elif path[-2:-1] == ("resources",):
            blocks.append(path)
    same = (path for path, node in leaves(values) if _may_give(path, node.text, sought))
    return _keys(values, blocks, [*scalars, *same], sought)


def unlikely_keys(
    values: YamlNode, chart: HelmChart, sought: SoughtFigures, likely: Iterable[CandidateKey]
) -> list[CandidateKey]:
    """Lists the keys to try if the likely ones fail: the templates' own names, in each mapping."""
    names = {"resources": None} | dict.fromkeys(
        each.decode() for text in _templates(chart) for each in _FIELD_NAME.findall(text)
    )
    parents = [path for path, node in _collections(values) if not set(path) & {"resources", *SIDES}]
    parents += [path for path in named_keys(chart) if values.at(*path).value is None]
    guesses = [(*path, name) for name in names for path in sorted(parents, key=len)]
    guesses = [each for each in guesses if not _SWITCH_KEY.search(str(each[-1]))][:_MOST_GUESSES]
    blocks = [each for each in guesses if _BLOCK_KEY.search(str(each[-1]))]
    scalars = [each for each in guesses if "esources" not in str(each[-1])]
    numbers = {match[1] for each in sought.sizes if (match := FIGURE.fullmatch(each))}
    for path, node in leaves(values):
        if node.text in numbers and not _COUNT_KEY.search(str(path[-1])):
            scalars.append(path)
    paths = {each.path for each in likely}
    parents_of_likely = {path[:depth] for path in paths for depth in range(len(path))}
    return [
        each
        for each in _keys(values, blocks, scalars, sought)
        if each.path not in parents_of_likely
        and paths.isdisjoint(each.path[:depth] for depth in range(len(each.path) + 1))
    ]


def _may_give(path: FieldPath, text: str, sought: SoughtFigures) -> bool:
    """Says whether a value is one of the sought figures, and unlikely to be so by chance."""
    key = str(path[-1]) if path else ""
    if text and text in sought.scaling and _SCALING_KEY.search(key):
        return True
    if not FIGURE.fullmatch(text) or _COUNT_KEY.search(key) or text in ("0", "1"):
        return False
    number = re.compile(rf"(?<![\d.]){re.escape(text)}[A-Za-z]{{0,3}}$")
    return any(map(number.search, (*sought.sizes, *sought.heap_flags)))


def _keys(
    values: YamlNode, blocks: list[FieldPath], scalars: list[FieldPath], sought: SoughtFigures
) -> list[CandidateKey]:
    found: dict[FieldPath, CandidateKey] = {}
    for block in dict.fromkeys(blocks) if sought.sizes else ():
        for path in ((*block, side, resource) for side in SIDES for resource in RESOURCES):
            text = values.at(*path).text
            unit = "" if text.isdigit() else "m" if path[-1] == "cpu" else "Mi"
            if _can_hold_scalar(values, path):
                found[path] = CandidateKey(path, after=unit, block=block)
    for path in scalars:
        text = values.at(*path).text
        figure = FIGURE.fullmatch(text)
        if (figure or not text) and path not in found and _can_hold_scalar(values, path):
            found[path] = CandidateKey(path, after=figure[2] if figure else "")
    for path, node in leaves(values) if sought.heap_flags else ():
        for flag in sought.heap_flags:
            hole = re.sub(r"[\d.]+(?=[A-Za-z]*$)", "\0", flag)
            if flag in node.text and (marked := substituted(node.text, flag, hole)):
                before, _, after = marked.partition("\0")
                found.setdefault(path, CandidateKey(path, before, after.replace("\0", "1")))
    parents = {path[:depth] for path in found for depth in range(len(path))}
    return [each for path, each in found.items() if path not in parents]


def _can_hold_scalar(values: YamlNode, path: FieldPath) -> bool:
    """Says whether a scalar can be set at a path without replacing a value of another type."""
    node = values
    for step in path:
        fits = isinstance(node.value, list if isinstance(step, int) else dict)
        if not fits and node.value not in (None, ""):
            return False
        node = node.at(step)
    return bool(path) and not isinstance(node.value, dict | list)


def _collections(node: YamlNode, path: FieldPath = ()) -> Iterator[tuple[FieldPath, YamlNode]]:
    """Yields each mapping that may describe a container or its resources, with its path."""
    if isinstance(node.value, dict):
        yield path, node
    children: list[tuple[str | int, YamlNode]] = [*node.mapping.items(), *enumerate(node.items)]
    for key, each in children:
        if not _FREE_FORM_KEY.search(str(key)):
            yield from _collections(each, (*path, key))


def named_keys(chart: HelmChart) -> list[FieldPath]:
    """Lists the keys that a chart's templates read, or that its values show in comments."""
    found: list[FieldPath] = list(_commented(decode_text(chart.default_values)))
    for name, text in chart.files.items():
        if name.startswith("templates/"):
            references = (each.decode().replace(")", "") for each in _REFERENCE.findall(text))
            found += (tuple(each.split(".")[1:]) for each in references)
    for key, subchart in chart.subcharts.items():
        # A library chart's templates read the values of the chart that calls them.
        is_library = b"type: library" in subchart.files.get("Chart.yaml", b"")
        for path in named_keys(subchart):
            found.append(path if is_library or path[0] == "global" else (key, *path))
    return list(dict.fromkeys(found))


def _commented(text: str) -> Iterator[FieldPath]:
    """Yields the path of each key that is commented out, as far as its indentation tells."""
    written: list[tuple[int, str]] = []
    shown: list[tuple[int, str]] = []
    for line in text.splitlines():
        if match := _KEY_LINE.match(line):
            column = len(match[1]) + len(match[3])
            above = [each for each in (shown if match[2] else written) if each[0] < column]
            shown = [*above, (column, match[4])]
            if match[2]:
                yield tuple(key for _, key in shown)
            else:
                written = shown


def _templates(chart: HelmChart) -> Iterator[bytes]:
    yield from (text for name, text in chart.files.items() if name.startswith("templates/"))
    for each in chart.subcharts.values():
        yield from _templates(each)
