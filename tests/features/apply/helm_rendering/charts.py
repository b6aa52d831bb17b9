"""Writes small charts, and renders them."""

import json
import subprocess

import yaml

from trimtab.features.apply.model.rendering import ChartReference, HelmFailure, RenderRequest
from trimtab.features.apply.readers.helm import Helm


def chart(folder, data="version: {{ .Chart.Version }}", files=None, **metadata):
    """Writes a chart whose one ConfigMap has the line `data`, and returns its reference."""
    metadata = {"apiVersion": "v2", "name": folder.name, "version": "1.0.0"} | metadata
    template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Chart.Name }}\ndata:\n  "
    own = {"Chart.yaml": json.dumps(metadata), "templates/map.yaml": template + data}
    for path, text in (own | (files or {})).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return ChartReference(metadata["name"], path=str(folder))


def request(reference, *values, **more):
    return RenderRequest(reference, "web", "shop", values)._replace(**more)


def render(reference, *values, helm=None, **more):
    """Returns each ConfigMap's data by its name, or else the reason why there is none."""
    with helm or Helm() as renderer:
        [result] = renderer.render([request(reference, *values, **more)])
    if isinstance(result, HelmFailure):
        return result.reason
    return {each["metadata"]["name"]: each["data"] for each in yaml.safe_load_all(result) if each}


def run_helm(*words):
    return subprocess.run(["helm", *map(str, words)], check=True, capture_output=True).stdout


def publish(server, folder, *versions):
    """Adds versions of a chart to the repository on `server`."""
    for version in versions:
        chart(folder, version=version)
        run_helm("package", folder, "--destination", server.folder)
    run_helm("repo", "index", server.folder)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
