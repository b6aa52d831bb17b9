"""Expands an Argo CD ApplicationSet into the Applications that its generators give."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.argo_templates import (
    PLACEHOLDER,
    Parameters,
    Template,
    computed,
    is_unknown,
    map_scalars,
    normalized,
    placeholder,
)
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.file_cache import FolderTooLarge
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode
from trimtab.k8s.selectors import equalities, matches
from trimtab.k8s.workloads import Requirement

MAX_APPLICATIONS = 20_000
TOO_MANY = f"its repository has over {MAX_APPLICATIONS:,} Argo CD Applications"

_CLUSTER_NAMES = ("name", "nameNormalized")  # parameters of the cluster generator
_MAX_PLACEHOLDERS = 3  # in one path


class Application(NamedTuple):
    """Holds an Application as it is written, or as an ApplicationSet generates it."""

    tree: YamlNode
    live: str = ""  # names its generator, if only a live system knows what that gives
    cluster_name: str = ""  # what its parameters call the destination


def sources_of(application: YamlNode) -> list[YamlNode]:
    spec = application.at("spec")
    return [each for each in spec.at("sources").items or [spec.at("source")] if each.mapping]


def merged(base: YamlNode, other: YamlNode) -> YamlNode:
    """Lays one tree over another. Mappings are merged, and any other value is replaced."""
    if not (base.mapping and isinstance(other.value, dict)):
        return base if other is ABSENT else other
    changed = {key: merged(base.at(key), each) for key, each in other.mapping.items()}
    return YamlNode(base.mapping | changed, merged_from=(*base.parts, *other.parts))


def glob(repository: Repository, pattern: str, *, folders: bool = False) -> list[str]:
    """Lists the paths that may match an absolute pattern: those under its fixed beginning."""
    start = posixpath.dirname(re.split(r"[*?\[⟨]", pattern.removeprefix(repository.top))[0])
    under = repository.folders_under if folders else repository.files_under
    return under(repository.top + start)


class ApplicationSet:
    """Runs the generators of one ApplicationSet, as far as the repository decides them."""

    def __init__(self, repository: Repository, tree: YamlNode) -> None:
        self._repository, self._cache, self._spec = repository, repository.cache, tree.at("spec")
        self._is_go = self._spec.at("goTemplate").text == "true"

    def applications(self) -> Iterator[Application]:
        for generator in self._spec.at("generators").items:
            own = generator.at(_type(generator), "template")
            template = merged(self._spec.at("template"), _without_blanks(own))
            for parameters in self._generate(generator):
                tree = self._patched(self._fill(template, parameters), parameters)
                names = (parameters.values.get(key, ABSENT) for key in ("cluster", "clusterName"))
                name = next((each.text for each in names if each.text), "")
                if parameters.live == "clusters":
                    name = parameters.values.get("name", ABSENT).text
                yield from self._by_path(Application(tree, parameters.live, name))

    def _fill(self, tree: YamlNode, parameters: Parameters) -> YamlNode:
        return Template(self._cache, parameters, is_go=self._is_go).fill(tree)

    def _patched(self, tree: YamlNode, parameters: Parameters) -> YamlNode:
        patch = self._spec.at("templatePatch")
        if not self._is_go or not re.search(r"\b(sources?|destination)\b", patch.text):
            return tree
        if placeholder("?") in (patch := self._fill(patch, parameters)).text:
            raise InputError("its templatePatch has an expression that trimtab does not evaluate")
        return merged(tree, next(iter(self._cache.inline(patch)), ABSENT))

    def _generate(self, generator: YamlNode, depth: int = 0) -> list[Parameters]:
        config = generator.at(kind := _type(generator))
        if kind == "list":
            found = self._list(config)
        elif kind == "git":
            found = self._git(config)
        elif kind in ("matrix", "merge"):
            if depth > 1:
                raise InputError("its matrix and merge generators nest deeper than Argo CD allows")
            found = (self._matrix if kind == "matrix" else self._merge)(config, depth + 1)
        else:
            found = [Parameters({}, live=kind)]
        if (values := config.at("values")).mapping:
            found = [self._with(each, {"values": self._fill(values, each)}) for each in found]
        self._cache.count_values(sum(1 + len(each.values) for each in found))
        return [each for each in found if _is_selected(each, generator.at("selector"))]

    def _with(self, parameters: Parameters, more: Mapping[str, YamlNode]) -> Parameters:
        more = more if self._is_go else dict(_flattened(more))
        return _combined(parameters, Parameters(more))

    def _list(self, config: YamlNode) -> list[Parameters]:
        elements = config.at("elements").items
        if (text := config.at("elementsYaml")).text:
            if is_unknown(text.text):
                return [Parameters({}, live="list")]
            elements = [*elements, *next(iter(self._cache.inline(text)), ABSENT).items]
        return [self._with(Parameters({}), each.mapping) for each in elements]

    def _git(self, config: YamlNode) -> list[Parameters]:
        repository, is_folders = self._repository, bool(config.at("directories").items)
        entries = config.at("directories" if is_folders else "files").items
        patterns = [(e.at("path").text, e.at("exclude").text == "true") for e in entries]
        starts = [posixpath.dirname(re.split(r"[*?\[⟨]", each)[0]) for each, _ in patterns]
        if not any(repository.is_own(config.at("repoURL").text, each) for each in starts):
            return [Parameters({}, live="git")]
        chosen: dict[bool, dict[str, dict[str, str]]] = {False: {}, True: {}}
        for pattern, excludes in patterns:
            chosen[excludes] |= self._matching(pattern, is_folders=is_folders)
        found = []
        for path in sorted(chosen[False].keys() - chosen[True].keys()):
            own = {key: YamlNode(text) for key, text in chosen[False][path].items()}
            own |= self._path_parameters(path, config.at("pathParamPrefix").text, is_folders)
            content = ABSENT if is_folders else self._cache.values(repository.path(path))
            for each in content.items if isinstance(content.value, list) else [content]:
                found.append(_combined(self._with(Parameters({}), each.mapping), Parameters(own)))
        return found

    def _matching(self, pattern: str, *, is_folders: bool) -> dict[str, dict[str, str]]:
        """Maps the paths that a Git generator's pattern matches to what fills its placeholders."""
        top, found = self._repository.top, {}
        wildcards = PLACEHOLDER.sub("*", pattern := posixpath.normpath(pattern))
        for each in glob(self._repository, f"{top}/{pattern}", folders=is_folders):
            path = each[len(top) + 1 :]
            # Among files, as in Git, * also matches a slash. Hidden folders are left out.
            fits = not is_folders or (
                path.count("/") == pattern.count("/") and "/." not in f"/{path}"
            )
            if fits and fnmatchcase(path, wildcards):
                steps = zip(pattern.split("/"), path.split("/"), strict=False)
                found[path] = {m[1]: s for p, s in steps if (m := PLACEHOLDER.fullmatch(p))}
        return found

    def _path_parameters(self, path: str, prefix: str, is_folder: bool) -> dict[str, YamlNode]:
        folder = path if is_folder else posixpath.dirname(path) or "."
        names = {"basename": posixpath.basename(folder)}
        if not is_folder:
            names["filename"] = posixpath.basename(path)
        names |= {f"{key}Normalized": normalized(name) for key, name in names.items()}
        fields = {key: YamlNode(name) for key, name in names.items()}
        segments = [YamlNode(each) for each in folder.split("/")]
        if self._is_go:
            tree = YamlNode(fields | {"path": YamlNode(folder), "segments": YamlNode(segments)})
            return {prefix: YamlNode({"path": tree})} if prefix else {"path": tree}
        key = f"{prefix}.path" if prefix else "path"
        return {
            key: YamlNode(folder),
            **{f"{key}.{name}": each for name, each in fields.items()},
            **{f"{key}[{number}]": each for number, each in enumerate(segments)},
        }

    def _matrix(self, config: YamlNode, depth: int) -> list[Parameters]:
        if len(children := config.at("generators").items) != 2:
            raise InputError("its matrix generator does not have two generators")
        found: list[Parameters] = []
        for first in self._generate(children[0], depth):
            second = self._interpolated(children[1], first)
            found += [_combined(each, first) for each in self._generate(second, depth)]
            if len(found) > MAX_APPLICATIONS:
                raise FolderTooLarge(TOO_MANY)
        return found

    def _interpolated(self, generator: YamlNode, parameters: Parameters) -> YamlNode:
        """Fills in a matrix's second generator. Its `values` may use its own parameters too."""
        kind, filled = _type(generator), self._fill(generator, parameters)
        values = generator.at(kind, "values")

        def fill_known(scalar: YamlNode) -> YamlNode:
            new = self._fill(scalar, Parameters(parameters.values))
            return scalar if "<no value>" in new.text else new

        own = YamlNode({"values": map_scalars(values, fill_known)})
        return merged(filled, YamlNode({kind: own})) if values.mapping else filled

    def _merge(self, config: YamlNode, depth: int) -> list[Parameters]:
        keys = [each.text for each in config.at("mergeKeys").items]
        children = [self._generate(each, depth) for each in config.at("generators").items]

        def identity(parameters: Parameters) -> tuple[str, ...]:
            flat = dict(_flattened(parameters.values))
            return tuple(flat[key].text if key in flat else placeholder(key) for key in keys)

        found = children[0] if children else []
        for child in children[1:]:
            known = {key: e for e in child if not any(map(is_unknown, key := identity(e)))}
            unknown = [each for each in child if identity(each) not in known]
            after = []
            for base in found:
                is_open = any(map(is_unknown, key := identity(base)))
                after.append(_combined(base, known[key]) if key in known else base)
                # Where a live system decides whether an override applies, both results are kept.
                after += [_combined(base, each) for each in (child if is_open else unknown)]
                if len(after) > MAX_APPLICATIONS:
                    raise FolderTooLarge(TOO_MANY)
            found = after
        return found

    def _by_path(self, application: Application) -> Iterator[Application]:
        """Fills the placeholders in a path or a values file from what the repository holds."""
        for pattern, is_folder, is_optional in self._paths(application.tree):
            names = PLACEHOLDER.findall(pattern)
            literals = map(re.escape, PLACEHOLDER.split(pattern)[::2])
            if not 0 < len(names) <= _MAX_PLACEHOLDERS:
                continue
            regex = re.compile("([^/]+)".join(literals))
            candidates = glob(self._repository, pattern, folders=is_folder)
            for match in filter(None, map(regex.fullmatch, candidates)):
                yield from self._by_path(
                    _bound(application, dict(zip(names, match.groups(), strict=True)))
                )
            if is_optional:  # The other clusters do without the file.
                yield application
            return
        yield application

    def _paths(self, application: YamlNode) -> Iterator[tuple[str, bool, bool]]:
        """Yields an Application's paths, and whether each is a folder and may be missing."""
        repository = self._repository
        for source in sources_of(application):
            path, helm = source.at("path").text, source.at("helm")
            fixed = posixpath.dirname(path.partition("⟨")[0]) if is_unknown(path) else path
            is_here = bool(fixed) and repository.is_own(source.at("repoURL").text, fixed)
            if is_here:
                yield repository.path(path), True, False
            is_optional = helm.at("ignoreMissingValueFiles").text == "true"
            for each in (file.text for file in helm.at("valueFiles").items):
                if each.startswith("$"):
                    yield repository.path(each.partition("/")[2]), False, is_optional
                elif is_here:
                    yield repository.path(each, repository.path(path)), False, is_optional


def _bound(application: Application, values: dict[str, str]) -> Application:
    """Returns an Application with these values in place of their placeholders."""
    name = next((values[key] for key in _CLUSTER_NAMES if key in values), "")
    if is_cluster := bool(name) and application.live == "clusters":
        values |= dict.fromkeys(_CLUSTER_NAMES, name)

    def bind(scalar: YamlNode) -> YamlNode:
        return computed(scalar, PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), scalar.text))

    tree = map_scalars(application.tree, bind)
    return Application(tree, application.live, name if is_cluster else application.cluster_name)


def _type(generator: YamlNode) -> str:
    return next((key for key in generator.mapping if key != "selector"), "")


def _combined(base: Parameters, other: Parameters) -> Parameters:
    values = {key: merged(base.values.get(key, ABSENT), each) for key, each in other.values.items()}
    lives = {base.live, other.live} - {""}
    # Two live generators together give any number of Applications for each cluster.
    return Parameters({**base.values, **values}, " and ".join(sorted(lives)))


def _flattened(values: Mapping[str, YamlNode], prefix: str = "") -> Iterator[tuple[str, YamlNode]]:
    for key, each in values.items():
        if isinstance(each.value, dict | list):
            inner = each.mapping or {str(number): item for number, item in enumerate(each.items)}
            yield from _flattened(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, each


def _without_blanks(tree: YamlNode) -> YamlNode:
    """Drops the empty values that a generator's own template needs to be valid."""
    if not tree.mapping:
        return tree if tree.value else ABSENT
    kept = {k: new for k, each in tree.mapping.items() if (new := _without_blanks(each)).value}
    return YamlNode(kept, merged_from=tree.parts)


def _is_selected(parameters: Parameters, selector: YamlNode) -> bool:
    """Applies a generator's selector. Parameters that are not known may meet any."""
    if not selector.mapping:
        return True
    labels = {key: each.text for key, each in _flattened(parameters.values)}
    wanted = [*equalities({k: each.text for k, each in selector.at("matchLabels").mapping.items()})]
    for each in selector.at("matchExpressions").items:
        values = tuple(value.text for value in each.at("values").items)
        wanted.append(Requirement(each.at("key").text, each.at("operator").text, values))
    if parameters.live:
        wanted = [e for e in wanted if e.key in labels and not is_unknown(labels[e.key])]
    return matches(labels, wanted)
