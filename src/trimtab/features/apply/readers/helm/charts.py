"""Puts a chart and its dependencies together in memory, so that the user's tree stays as it is."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from trimtab.base.documents import parse_documents
from trimtab.base.errors import InputError
from trimtab.features.apply.model.rendering import ChartReference, HelmChart
from trimtab.features.apply.readers.helm.chart_files import (
    ChartBudget,
    ChartFiles,
    read_chart,
    unpack,
)
from trimtab.features.apply.readers.helm.process import HelmError
from trimtab.features.apply.readers.helm.schemas import self_contained
from trimtab.features.apply.readers.helm.versions import satisfies

MAX_NESTING = 10  # of subcharts
SCHEMA = "values.schema.json"


class AssembledChart(NamedTuple):
    """Holds a chart together with all the files that Helm needs to render it."""

    chart: HelmChart
    files: ChartFiles  # with every subchart unpacked under charts/


class ChartAssembler:
    """Reads one chart, and adds the dependencies that its folder charts/ lacks."""

    def __init__(self, find: Callable[[ChartReference], Path]) -> None:
        self._find = find
        self._budget = ChartBudget()

    def assemble(self, wanted: ChartReference, depth: int = 0) -> AssembledChart:
        path = Path(wanted.path) if wanted.path else self._find(wanted)
        files = read_chart(path, self._budget)
        notes = []
        version = _text(_mapping_in(files, "Chart.yaml"), "version")
        if not wanted.path and not satisfies(version, wanted.version):
            notes.append(
                f"the chart {wanted.name} was rendered at version {version}, but {wanted.version} "
                "is asked for; check that both versions read the same values"
            )
        return self._with_subcharts(files, path if path.is_dir() else None, depth, notes)

    def _with_subcharts(
        self, files: ChartFiles, folder: Path | None, depth: int, notes: list[str]
    ) -> AssembledChart:
        metadata = _mapping_in(files, "Chart.yaml")
        name = _text(metadata, "name")
        if not name:
            raise HelmError("a chart has no Chart.yaml with a name; check its path")
        if depth > MAX_NESTING:
            raise HelmError(
                f"subcharts nest over {MAX_NESTING} deep; check whether {name} depends on itself"
            )
        own = {path: content for path, content in files.items() if not path.startswith("charts/")}
        if SCHEMA in own and (schema := self_contained(own[SCHEMA])) != own[SCHEMA]:
            own[SCHEMA] = schema
            notes.append(
                f"the schema of the chart {name} refers to other files or URLs, which are not "
                "read, so values were checked against the rest of it"
            )
        held = {
            place: self._with_subcharts(each, folder and folder / "charts" / place, depth + 1, [])
            for place, each in self._vendored(files).items()
        }
        subcharts = {}
        for key, wanted in _dependencies(files, folder):
            namesakes = [each.chart for each in held.values() if each.chart.name == wanted.name]
            found = next((c for c in namesakes if satisfies(c.version, wanted.version)), None)
            if not found and namesakes and key == wanted.name:
                found = namesakes[0]  # Helm renders what charts/ holds, whatever its version.
            if not found:
                added = held[f"dependency-{len(held)}"] = self.assemble(wanted, depth + 1)
                found = added.chart
            if key != wanted.name and not satisfies(found.version, wanted.version):
                raise HelmError(
                    f"{name} needs {wanted.name} {wanted.version} for its alias {key}, but "
                    f"{found.version} was found; give that version with --chart"
                )
            subcharts[key] = found
        whole = dict(own)
        for place, (subchart, its_files) in held.items():
            if subchart not in subcharts.values():
                subcharts.setdefault(subchart.name, subchart)
            whole |= {f"charts/{place}/{path}": content for path, content in its_files.items()}
            notes += subchart.notes
        version = _text(metadata, "version")
        chart = HelmChart(name, version, own, subcharts, tuple(dict.fromkeys(notes)))
        return AssembledChart(chart, whole)

    def _vendored(self, files: ChartFiles) -> dict[str, ChartFiles]:
        """Returns the files of each subchart in charts/, by the name of a folder to hold them."""
        found: dict[str, ChartFiles] = {}
        for path, content in files.items():
            top, _, rest = path.partition("/")
            place, _, inner = rest.partition("/")
            if top != "charts" or place.startswith(("_", ".")):
                continue
            if inner:
                found.setdefault(place, {})[inner] = content
            elif place.endswith(".tgz"):
                found[f"{place}-unpacked"] = unpack(content, path, self._budget)
        return {place: each for place, each in found.items() if "Chart.yaml" in each}


def _dependencies(files: ChartFiles, folder: Path | None) -> list[tuple[str, ChartReference]]:
    """Lists a chart's dependencies, each with its key in the values, at their locked versions."""
    locked = _listed(files, "Chart.lock") or _listed(files, "requirements.lock")
    found = []
    for entry in _listed(files, "requirements.yaml") or _listed(files, "Chart.yaml"):
        name, version, repository = (_text(entry, k) for k in ("name", "version", "repository"))
        pinned = (_text(each, "version") for each in locked if _text(each, "name") == name)
        version = next((each for each in pinned if satisfies(each, version)), version)
        path = ""
        if folder and repository.startswith("file://") and repository.isprintable():
            path = str(folder / repository.removeprefix("file://"))
        found.append(
            (_text(entry, "alias") or name, ChartReference(name, version, repository, path))
        )
    return found


def _listed(files: ChartFiles, path: str) -> list[dict[str, Any]]:
    entries = _mapping_in(files, path).get("dependencies")
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def _mapping_in(files: ChartFiles, path: str) -> dict[str, Any]:
    try:
        documents = parse_documents(files.get(path, b""), f"the chart's {path}", [])
    except InputError as error:
        raise HelmError(str(error)) from None
    return documents[0] if documents and isinstance(documents[0], dict) else {}


def _text(mapping: dict[str, Any], key: str) -> str:
    return value if isinstance(value := mapping.get(key), str) else ""
