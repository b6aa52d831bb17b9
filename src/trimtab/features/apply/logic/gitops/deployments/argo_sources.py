"""Turns the sources of one Argo CD Application into Helm releases and deployed folders."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.argo_generators import (
    Application,
    glob,
    merged,
    sources_of,
)
from trimtab.features.apply.logic.gitops.deployments.argo_templates import (
    PLACEHOLDER,
    computed,
    is_unknown,
)
from trimtab.features.apply.logic.gitops.deployments.model import (
    DeployedFolder,
    Deployments,
    Destination,
    HelmRelease,
    Parameter,
    ValuesLayer,
)
from trimtab.features.apply.logic.gitops.deployments.reach import IN_CLUSTER
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode
from trimtab.features.apply.model.rendering import ChartReference

_OWN_SERVER = re.compile(r"https://kubernetes\.default(\.svc(\.cluster\.local)?)?(:443)?/?")
_VARIABLE = re.compile(r"\$(ARGOCD_APP_\w+)|\$\{(ARGOCD_APP_\w+)\}")
_KUSTOMIZE_FIELDS = (
    "patches",
    "components",
    "namespace",
    "namePrefix",
    "nameSuffix",
    "commonLabels",
    "commonAnnotations",
)


class Sources:
    """Reads one Application. `host` is the cluster whose Argo CD runs that Application."""

    def __init__(
        self, repository: Repository, application: Application, host: Destination, origin: str
    ) -> None:
        self._repository, self._cache, self._origin = repository, repository.cache, origin
        tree = application.tree
        self._name, self._sources = tree.at("metadata", "name").text, sources_of(tree)
        self._namespace = tree.at("spec", "destination", "namespace").text
        self._destination = _destination(application, host)
        self._uncertainty = ""
        if application.live not in ("", "clusters") and not self._destination.unknown:
            self._uncertainty = (
                f"{origin} makes any number of Applications, by its {application.live} generator"
            )
        elif is_unknown(self._namespace):
            self._uncertainty = f"the repository does not decide the namespace of {origin}"
        if is_unknown(self._namespace):
            self._namespace = ""

    def deployments(self) -> Deployments:
        found, repository = Deployments(), self._repository
        for source in self._sources:
            url, path = source.at("repoURL").text, source.at("path").text
            chart = ChartReference(
                repository=url if "://" in url else f"oci://{url}",
                name=source.at("chart").text,
                version=source.at("targetRevision").text,
            )
            if chart.name:
                found.releases.append(self._release(source, chart))
            elif url.startswith("oci://"):
                registry, _, name = url.rstrip("/").rpartition("/")
                chart = ChartReference(repository=registry, name=name, version=chart.version)
                found.releases.append(self._release(source, chart))
            elif not path and source.at("ref").text:
                continue
            elif is_unknown(path) and repository.is_own(url):
                found.unbounded.append(f"{self._origin}, whose path the repository does not decide")
            elif not is_unknown(url) and repository.is_own(url, path):
                self._add_own(found, source, repository.path(path))
            elif source.at("helm").mapping:
                name = posixpath.basename(path.rstrip("/"))
                chart = ChartReference(name, chart.version)  # Helm cannot fetch it from Git.
                found.releases.append(self._release(source, chart))
            else:
                found.unread.append(f"what {self._origin} takes from another repository")
        return found

    def _add_own(self, found: Deployments, source: YamlNode, folder: str) -> None:
        exists = self._cache.files.exists
        if not self._repository.holds(folder):
            found.unread.append(f"the path of {self._origin}, which is missing")
            return
        for name in (".argocd-source.yaml", f".argocd-source-{self._name}.yaml"):
            if exists(override := f"{folder}/{name}"):
                source = merged(source, self._repository.values_file(override).values)
        is_directory = bool(source.at("directory").mapping)
        if exists(f"{folder}/Chart.yaml") and not (is_directory or source.at("kustomize").mapping):
            found.releases.append(self._release(source, ChartReference(path=folder)))
            return
        is_kustomized = not is_directory and self._cache.kustomization_in(folder)
        settings = source.at("kustomize").mapping if is_kustomized else {}
        found.folders.append(
            DeployedFolder(
                path=folder,
                resources=(folder,) if is_kustomized else tuple(self._files(source, folder)),
                overlay=YamlNode({k: settings[k] for k in _KUSTOMIZE_FIELDS if k in settings}),
                default_namespace=self._namespace,
                destination=self._destination,
                origin=self._origin,
                # Only a source that Kustomize builds can have patches.
                declaration=_written(source) if is_kustomized else ABSENT,
                patches_at=("kustomize", "patches"),
                uncertainty=self._uncertainty,
            )
        )

    def _files(self, source: YamlNode, folder: str) -> Iterator[str]:
        """Yields the manifests of a directory source."""
        settings = source.at("directory")
        include, exclude = (_alternatives(settings.at(key).text) for key in ("include", "exclude"))
        for path in self._repository.files_under(folder):
            name = path[len(folder) + 1 :]
            if (
                name.endswith((".yaml", ".yml", ".json"))  # Argo CD passes over APP.YAML.
                and ("/" not in name or settings.at("recurse").text == "true")
                and (not include or any(fnmatchcase(name, each) for each in include))
                and not any(fnmatchcase(name, each) for each in exclude)
            ):
                yield self._cache.files.resolve(path)

    def _release(self, source: YamlNode, chart: ChartReference) -> HelmRelease:
        helm, uncertainty = source.at("helm"), self._uncertainty
        name = helm.at("releaseName").text or self._name
        if is_unknown(f"{name} {chart.name} {chart.version}"):
            uncertainty = f"the repository does not decide the name or chart of {self._origin}"
        if "plugin" in source.mapping:
            uncertainty = f"{self._origin} is rendered by a plugin"
        layers = list(self._value_files(helm, chart))
        # Argo CD ignores `values` if there is a `valuesObject`.
        has_text = helm.at("values").text.strip() and helm.at("valuesObject").value is None
        key = "values" if has_text else "valuesObject"
        if helm.at(key).value is not None:
            layers.append(self._inline(helm.at(key), f"the {key} of {self._origin}"))
        if entries := helm.at("parameters").items:
            layers.append(self._parameters(entries))
        if helm.at("fileParameters").items:
            layers.append(self._file_parameters(helm.at("fileParameters").items, chart))
        if all(each.read_only for each in layers) and self._is_own_chart(chart.path):
            layers.insert(0, self._repository.values_file(f"{chart.path}/values.yaml"))
        return HelmRelease(
            name=PLACEHOLDER.sub("unknown", name),
            namespace=helm.at("namespace").text or self._namespace,
            chart=chart,
            layers=tuple(layers),
            destination=self._destination,
            origin=self._origin,
            declaration=_written(helm if helm.mapping else source),
            inline_key=key if helm.mapping else f"helm.{key}",
            uncertainty=uncertainty,
            kube_version=helm.at("kubeVersion").text,
            api_versions=tuple(each.text for each in helm.at("apiVersions").items),
        )

    def _is_own_chart(self, folder: str) -> bool:
        """Says whether a chart has a values.yaml, and shows no sign of being a vendored copy."""
        has_values = bool(folder) and self._repository.holds(f"{folder}/values.yaml")
        return has_values and not self._repository.is_vendored(folder)

    def _inline(self, node: YamlNode, name: str) -> ValuesLayer:
        read_only = "is filled in from a template" if node.read_only else ""
        if not node.text:
            return ValuesLayer(name, node, read_only=read_only)
        try:
            values = self._cache.inline_values(node)
        except InputError as error:
            return ValuesLayer(name, read_only=f"cannot be read ({error})", unread=True)
        if not isinstance(values.value, dict | None):
            return ValuesLayer(name, read_only="is not a YAML mapping", unread=True)
        return ValuesLayer(name, values, read_only=read_only)

    def _parameters(self, entries: list[YamlNode]) -> ValuesLayer:
        parameters = []
        for each in entries:
            value = computed(each.at("value"), self._expanded(each.at("value").text))
            is_string = each.at("forceString").text == "true"
            parameters.append(Parameter(each.at("name").text, value, is_string))
        parameters.sort(key=lambda each: each.is_string)  # Helm applies --set-string after --set.
        return ValuesLayer(f"the parameters of {self._origin}", parameters=tuple(parameters))

    def _file_parameters(self, entries: list[YamlNode], chart: ChartReference) -> ValuesLayer:
        parameters = []
        for each in entries:
            path = self._path(each.at("path").text, chart)
            text = self._repository.text(path) if self._repository.holds(path) else ""
            parameters.append(Parameter(each.at("name").text, YamlNode(text), is_string=True))
        name = f"the fileParameters of {self._origin}"
        return ValuesLayer(name, parameters=tuple(parameters), read_only="come from whole files")

    def _expanded(self, text: str) -> str:
        known = {"ARGOCD_APP_NAME": self._name, "ARGOCD_APP_NAMESPACE": self._namespace}
        return _VARIABLE.sub(lambda match: known.get(match[1] or match[2], match[0]), text)

    def _path(self, written: str, chart: ChartReference) -> str:
        """Resolves the path of a values file, or returns "" if it is not in this repository."""
        repository, written = self._repository, self._expanded(written)
        if not written.startswith("$"):
            is_here = chart.path and "://" not in written
            return repository.path(written, chart.path) if is_here else ""
        ref, _, rest = written[1:].partition("/")
        urls = [each.at("repoURL").text for each in self._sources if each.at("ref").text == ref]
        places = (rest, rest.partition("/")[0])
        is_here = any(repository.is_own(url, place) for url in urls for place in places)
        return repository.path(rest) if is_here else ""

    def _value_files(self, helm: YamlNode, chart: ChartReference) -> Iterator[ValuesLayer]:
        repository, written = self._repository, [e.text for e in helm.at("valueFiles").items]
        paths = [self._path(each, chart) for each in written]
        listed = set(paths)
        for number, path in enumerate(paths, 1):
            name = f"values file {number} of {self._origin}"  # Its URL may hold a password.
            if not path:
                if number > 1 or written[0] != "values.yaml":  # That repeats the chart's defaults.
                    yield ValuesLayer(name, read_only="is not in this repository", unread=True)
                continue
            files = [path] if repository.holds(path) else []
            if not files and re.search(r"[*?\[]", path):
                files = [each for each in _doublestar(repository, path) if each not in listed]
                listed.update(files)
            elif not files and helm.at("ignoreMissingValueFiles").text != "true":
                yield ValuesLayer(name, read_only="is missing", unread=True)
            yield from map(repository.values_file, files)


def _destination(application: Application, host: Destination) -> Destination:
    written, alias = application.tree.at("spec", "destination"), application.cluster_name
    name, server = written.at("name").text, written.at("server").text
    if is_unknown(name + server):
        if application.live != "clusters" or not alias or is_unknown(alias):
            which = f"its {application.live} generator" if application.live else "its template"
            return Destination(unknown=f"the clusters that {which} picks")
        name, server = alias, ""
    if name == IN_CLUSTER or _OWN_SERVER.fullmatch(server) or not (name or server):
        return host
    return Destination(name or ("" if is_unknown(alias) else alias), server)


def _written(mapping: YamlNode) -> YamlNode:
    """Returns the last place in a file that a patched or filled-in mapping comes from."""
    return mapping.parts[-1] if mapping.parts else ABSENT


def _alternatives(pattern: str) -> list[str]:
    """Expands the braces of a pattern such as {*.yml,*.yaml}."""
    if match := re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", pattern):
        return [match[1] + each + match[3] for each in match[2].split(",")]
    return [pattern] if pattern else []


def _doublestar(repository: Repository, pattern: str) -> list[str]:
    """Lists the files that a pattern matches, with a folder's own before its subfolders'."""
    forms = {pattern, pattern.replace("/**/", "/")}
    found = [
        path
        for path in glob(repository, pattern)
        if any(fnmatchcase(path, form) for form in forms)
        and ("**" in pattern or path.count("/") == pattern.count("/"))
    ]
    return sorted(found, key=lambda path: (path.split("/")[:-1], path))
