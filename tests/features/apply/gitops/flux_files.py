"""Flux's objects and a small chart as text, and what trimtab finds in a folder of them."""

import yaml

from trimtab.features.apply.logic.gitops.deployments.find import find_deployments
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.readers.manifest_folder import ManifestFolder

SIZES = {"resources": {"requests": {"cpu": "1000m", "memory": "1Gi"}}}
OWN = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}

_TEMPLATE = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: NAME
spec:
  template:
    spec:
      containers:
      - name: app
        image: app
        resources: {{- toYaml .Values.resources | nindent 10 }}
"""


def text(**fields):
    return yaml.dump(fields, sort_keys=False)


def chart(at="charts/web", name="{{ .Release.Name }}"):
    return {
        f"{at}/Chart.yaml": text(apiVersion="v2", name=at.rpartition("/")[2], version="1.0.0"),
        f"{at}/values.yaml": text(**SIZES),
        f"{at}/templates/app.yaml": _TEMPLATE.replace("NAME", name),
    }


def _object(group, kind, name, namespace, spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return "---\n" + text(apiVersion=group, kind=kind, metadata=metadata, spec=spec)


def sync(path, name="apps", **spec):
    spec = {"path": path, "sourceRef": OWN} | spec
    return _object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "flux-system", spec)


def release_patch(name="api", namespace="shop", **spec):
    return _object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, namespace, spec)


def release(name="api", namespace="shop", **spec):
    own = {"chart": {"spec": {"chart": "./charts/web", "sourceRef": OWN}}}
    return release_patch(name, namespace, **({} if "chartRef" in spec else own) | spec)


def source(kind, name, **spec):
    return _object("source.toolkit.fluxcd.io/v1", kind, name, "shop", spec)


def config_map(name, data, namespace="shop"):
    metadata = {"name": name, "namespace": namespace}
    blocks = "".join(
        f"  {key}: |-\n    " + "\n    ".join(v.splitlines()) + "\n" for key, v in data.items()
    )
    return f"---\n{text(apiVersion='v1', kind='ConfigMap', metadata=metadata)}data:\n{blocks}"


def found(folder):
    return find_deployments(FileCache(ManifestFolder(folder.root)), FileSettings())
