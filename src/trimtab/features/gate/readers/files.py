"""Reads a gate's files: constraints, and summaries saved by trimtab or clusterloader2."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from trimtab.base.documents import MAX_BYTES, parse_documents, read_file
from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.text import decode_text
from trimtab.cluster.client.failures import one_line
from trimtab.features.gate import model
from trimtab.features.gate.logic.constraints import (
    NOT_A_MAPPING,
    UNCHECKED_LIMIT,
    read_budgets,
    set_twice,
)

MAX_SUMMARY_BYTES = 256 * 2**20
_UNREADABLE = "resource constraints reading error"  # clusterloader2's words
_SYSTEM_CONTAINERS = ("kubelet", "runtime", "pods", "misc")


class ConstraintsFile:
    """Loads a constraints file. If it is a Go template, `budgets` renders it for a node count."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._text = _read_text(path, MAX_BYTES)
        except InputError as error:
            raise InputError(f"{_UNREADABLE}: {error}") from None
        self.is_template = "{{" in self._text
        self.notes: list[Note] = []  # on what the last call of `budgets` left out

    def budgets(self, nodes: int | None) -> model.UsageBudgets:
        text, where = self._text, f"{_UNREADABLE}: {self._path}"
        self.notes = []
        if self.is_template:
            from trimtab.features.gate.logic.templates import UnsupportedTemplate, render

            try:
                if nodes is None:
                    raise InputError("its template needs the node count; give --nodes")
                text = render(text, nodes, os.environ)
            except UnsupportedTemplate as error:
                message = f"no limit of {self._path} is checked, as {error}; write the values out"
                self.notes.append(Note(UNCHECKED_LIMIT, message))
                return {}
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            where += f", as rendered for {nodes} nodes"
        repeated: list[str] = []
        documents = parse_documents(text, where, repeated)
        self.notes += [set_twice(repr(key)) for key in repeated]
        try:
            if not text.strip():
                raise InputError(NOT_A_MAPPING)
            return read_budgets(documents, self.notes)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None


class _Entry(msgspec.Struct, rename={"name": "Name", "cpu": "CPU", "memory": "Mem"}):
    name: str
    cpu: model.Figure
    memory: model.Figure


def read_summary(path: Path) -> tuple[model.Measured, ...]:
    """Reads the containers of a saved summary, and refuses a summary that has none."""
    advice = "give a file from `trimtab gate run --save`, or one of clusterloader2's"
    try:
        data = json.loads(_read_text(path, MAX_SUMMARY_BYTES))
        if isinstance(data, dict) and "version" not in data:
            containers = _from_clusterloader2(data)
        elif isinstance(data, dict) and data["version"] != model.SUMMARY_VERSION:
            found = repr(data["version"])[:20]
            raise InputError(
                f"{path} has version {found}, not {model.SUMMARY_VERSION}; upgrade trimtab"
            )
        else:
            containers = msgspec.convert(data, model.GateSummary).containers
    except (ValueError, msgspec.ValidationError, RecursionError, OverflowError) as error:
        raise InputError(f"{path} is not a summary ({one_line(str(error))}); {advice}") from None
    if not containers:
        raise InputError(f"{path} has no measurements; use the summary of a run that had some")
    return containers


def _from_clusterloader2(data: dict[str, Any]) -> tuple[model.Measured, ...]:
    lists = msgspec.convert(data, dict[str, list[_Entry]])
    if not lists:
        return ()
    if missing := [each for each in model.PERCENTILES if str(each) not in lists]:
        raise ValueError(f'it has no list "{missing[0]}"')
    by_name = [{entry.name: entry for entry in lists[str(each)]} for each in model.PERCENTILES]
    names = sorted(set().union(*by_name))
    namesakes = Counter(map(_without_namespace, names))
    containers = []
    for name in names:
        pod, _, container = name.partition("/")
        entries = [each[name] for each in by_name if name in each]
        if not container or len(entries) < len(model.PERCENTILES):
            raise ValueError(f"{name[:80]!r} is not POD/CONTAINER, or not in every list")
        kind: model.Kind = "system" if container in _SYSTEM_CONTAINERS else "container"
        kind = "process" if pod == "etcd" and "/" in container else kind
        cpu = model.Percentiles(None, *(each.cpu for each in entries))
        memory = model.Percentiles(None, *(each.memory for each in entries))
        namespace = ""
        if kind == "container" and pod.count(".") == 1 and namesakes[_without_namespace(name)] > 1:
            pod, namespace = pod.split(".")  # as `unique_names` tells namesakes apart
        containers.append(model.Measured(kind, namespace, pod, container, cpu, memory))
    return tuple(containers)


def _without_namespace(name: str) -> tuple[str, str]:
    pod, _, container = name.partition("/")
    return pod.partition(".")[0], container


def _read_text(path: Path, most: int) -> str:
    return decode_text(read_file(path, str(path), most))
