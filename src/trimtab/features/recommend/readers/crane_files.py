"""Reads crane's own configuration files, unmodified, for the crane strategy.

It accepts what crane accepts, and notes whatever the strategy does not carry out.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from trimtab.base.documents import parse_documents, read_documents
from trimtab.base.errors import InputError
from trimtab.base.go_decoding import BOOLEANS, as_go_reads
from trimtab.base.notes import Note, some_of
from trimtab.features.recommend.readers.crane_values import usable_settings
from trimtab.k8s.selectors import equalities
from trimtab.k8s.workloads import Requirement
from trimtab.sizing.peers import crane_settings

MAX_RULES = 10_000

_Schema = TypeVar("_Schema")
_Settings = dict[str, str]
_Part = _Settings | crane_settings.CraneRule
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_CONFIGURES = re.compile("recommenders|recommenderPlugins|RecommendationConfiguration", re.I)


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A base for crane's objects that refuses unknown fields, as kubectl does for a rule."""


class _Expression(_Strict):
    key: str
    operator: str
    values: list[str] | None = None


class _LabelSelector(_Strict):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


class _ResourceSelector(_Strict):
    kind: Annotated[str, msgspec.Meta(pattern="^[A-Za-z][A-Za-z0-9-]*$")]
    api_version: str | None = None
    name: str | None = None
    label_selector: _LabelSelector | None = None


class _NamespaceSelector(_Strict):
    any: str | None = None
    match_names: list[str] | None = None


class _Recommender(_Strict):
    name: str
    config: dict[str, str | None] | None = None
    accepted_resources: Any = None


class _RuleSpec(_Strict):
    resource_selectors: list[_ResourceSelector]
    recommenders: list[_Recommender]
    namespace_selector: _NamespaceSelector | None = None
    run_interval: Any = None


class _Metadata(msgspec.Struct):
    name: str = ""


class _Rule(msgspec.Struct):
    spec: _RuleSpec
    metadata: _Metadata | None = None


class _Configured(msgspec.Struct, rename="camel"):
    name: str = ""
    config: dict[str, str] = {}
    accepted_resources: Any = None


class _Configuration(msgspec.Struct, rename="camel"):
    """A RecommendationConfiguration. crane ignores its unknown fields, and the case of its keys."""

    api_version: str = ""
    kind: str = ""
    metadata: Any = None
    recommenders: list[_Configured] = []
    recommender_plugins: list[dict[str, Any]] = []


class _ConfigMap(msgspec.Struct):
    data: dict[str, str | None] | None = None


class _List(msgspec.Struct):
    items: list[Any] | None


def load_crane_config(
    files: Sequence[Path], overrides: Mapping[str, str]
) -> crane_settings.CraneConfig:
    """Reads crane's settings and rules from files. Later settings win; rules keep their order."""
    configuration: _Settings = {}
    rules: list[crane_settings.CraneRule] = []
    notes: list[Note] = []
    for path in files:
        left_out: list[str] = []
        for part in _read(path, left_out):
            if isinstance(part, crane_settings.CraneRule):
                rules.append(part)
            else:
                configuration |= part
        if left_out:
            listed = some_of(list(dict.fromkeys(left_out)), 20)
            notes.append(Note("not-carried-out", f"In {path.name}, but without effect: {listed}."))
    if len(rules) > MAX_RULES:
        raise InputError(f"the crane configs hold over {MAX_RULES:,} rules; merge some")
    return crane_settings.CraneConfig(configuration, tuple(rules), dict(overrides), tuple(notes))


def _read(path: Path, left_out: list[str]) -> list[_Part]:
    """Returns a file's settings and rules, and adds whatever has no effect to `left_out`."""
    repeated: list[str] = []
    documents = read_documents(path, "crane config", repeated)
    left_out += [f"an earlier value of {key}" for key in repeated]
    try:
        parts = list(_parts(documents, left_out))
    except InputError as error:
        raise InputError(f"crane config {path}: {error}") from None
    if not parts:
        raise InputError(
            f"crane config {path} holds no RecommendationConfiguration, RecommendationRule or "
            "settings; check that it is the right file"
        )
    return parts


def _parts(document: Any, left_out: list[str]) -> Iterator[_Part]:
    """Yields a document's settings and rules, skipping the other kinds in crane's manifests."""
    if isinstance(document, list):
        for item in document:
            yield from _parts(item, left_out)
        return
    if not isinstance(document, dict):
        raise InputError("expected a Kubernetes object or settings; write lines of `key: value`")
    kind = str(document.get("kind") or "")
    if kind.lower() == "recommendationrule":
        yield _rule(_convert(document, _Rule, kind), left_out)
    elif kind.lower() == "recommendationconfiguration" or any(map(_CONFIGURES.fullmatch, document)):
        yield _configuration(document, left_out)
    elif kind.lower() == "configmap":
        yield from _config_map_parts(_convert(document, _ConfigMap, kind), left_out)
    elif kind.lower().endswith("list") and "items" in document:
        yield from _parts(_convert(document, _List, "List").items or [], left_out)
    elif not kind:
        yield _checked(document)
    elif isinstance(spec := document.get("spec"), dict) and "resourceSelectors" in spec:
        raise InputError(f"kind {kind[:80]!r} is not read; write it as a RecommendationRule")


def _config_map_parts(config_map: _ConfigMap, left_out: list[str]) -> Iterator[_Part]:
    repeated: list[str] = []
    for key, text in (config_map.data or {}).items():
        if text and _CONFIGURES.search(text):  # other entries need not be YAML
            for document in parse_documents(text, f"ConfigMap entry {key[:80]!r}", repeated):
                yield _configuration(document, left_out)
    left_out += [f"an earlier value of {key}" for key in repeated]


def _convert(document: Any, schema: type[_Schema], what: str) -> _Schema:
    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"not a valid {what}: {str(error)[:200]!r}; fix that field") from None


def _configuration(document: Any, left_out: list[str]) -> _Settings:
    """Returns the settings of a RecommendationConfiguration's last Resource recommender."""
    unknown: list[str] = []
    document = as_go_reads(document, _Configuration, unknown, any_case=True)
    found = _convert(document, _Configuration, "RecommendationConfiguration")
    left_out += [f"the unknown field {each}" for each in unknown]
    left_out += [f"the plugin {str(each.get('name'))[:80]}" for each in found.recommender_plugins]
    maps = _resource_configs(found.recommenders, left_out)
    left_out += ["an earlier Resource recommender" for _ in maps[:-1]]
    return usable_settings(maps[-1], left_out) if maps else {}


def _resource_configs(
    recommenders: Sequence[_Recommender | _Configured], left_out: list[str]
) -> list[_Settings]:
    """Returns the `config` of each Resource recommender, and adds the others to `left_out`."""
    maps = []
    for each in recommenders:
        if each.name.lower() != "resource":
            left_out.append(f"the recommender {each.name[:80]!r}")
            continue
        maps.append({key: text or "" for key, text in (each.config or {}).items()})
        if each.accepted_resources:
            left_out.append("acceptedResources")
    return maps


def _checked(settings: dict[str, Any]) -> _Settings:
    """Checks a flat map of settings. That form is trimtab's own, so every mistake is an error."""
    for key, text in settings.items():
        if not isinstance(text, str):
            raise InputError(f"{key[:80]!r} needs one plain value; write it as `key: value`")
        crane_settings.parse_setting(key, text)
    return settings


def _rule(rule: _Rule, left_out: list[str]) -> _Part:
    """Converts a RecommendationRule, or returns {} if it has no Resource recommender.

    A rule that is only for other recommenders must not hide a later rule.
    """
    maps = _resource_configs(rule.spec.recommenders, left_out)
    if not maps:
        return {}
    selectors = []
    for selector in map(_selector, rule.spec.resource_selectors):
        unknown = [each.operator for each in selector.labels if each.operator not in _OPERATORS]
        left_out += [f"a selector with the unknown operator {each[:80]!r}" for each in unknown]
        if not unknown:  # in crane, such a selector matches nothing
            selectors.append(selector)
    return crane_settings.CraneRule(
        name=rule.metadata.name if rule.metadata else "",
        selectors=tuple(selectors),
        namespaces=_namespaces(rule.spec.namespace_selector or _NamespaceSelector()),
        settings=usable_settings({k: text for each in maps for k, text in each.items()}, left_out),
    )


def _namespaces(selector: _NamespaceSelector) -> frozenset[str] | None:
    every = (selector.any or "false").lower()
    if every not in BOOLEANS:
        raise InputError(f"namespaceSelector.any is {every[:80]!r}; give true or false")
    return None if BOOLEANS[every] else frozenset(selector.match_names or ())


def _selector(selector: _ResourceSelector) -> crane_settings.ResourceSelector:
    labels = selector.label_selector or _LabelSelector()
    equal = equalities(labels.match_labels)
    expressions = [
        Requirement(each.key, each.operator, tuple(each.values or ()))
        for each in labels.match_expressions or ()
    ]
    return crane_settings.ResourceSelector(
        selector.kind, selector.api_version or "", selector.name or "", (*equal, *expressions)
    )
