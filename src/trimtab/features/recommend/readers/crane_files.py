"""Reads crane's own configuration files, unmodified, for the crane strategy."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from trimtab.base.documents import parse_documents, read_documents
from trimtab.base.errors import InputError
from trimtab.k8s.selectors import equalities
from trimtab.k8s.workloads import Requirement
from trimtab.sizing.peers import crane_settings

MAX_RULES = 10_000

_Schema = TypeVar("_Schema")
_Settings = dict[str, str]
_RECOMMENDERS = ("Resource", "Replicas", "HPA", "IdleNode", "Volume", "Service")
_TRUE = {"true", "yes", "y", "on"}  # the spellings that kubectl's YAML parser accepts
_FALSE = {"false", "no", "n", "off"}


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A base for crane's objects that refuses unknown fields, as a typo would change sizes."""


class _Expression(_Strict):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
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
    config: dict[str, Any] | None = None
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


class _Configuration(msgspec.Struct):
    recommenders: list[_Recommender]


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
    for path in files:
        for part in _read(path):
            if isinstance(part, crane_settings.CraneRule):
                rules.append(part)
            else:
                configuration |= part
    if len(rules) > MAX_RULES:
        raise InputError(f"the crane configs hold over {MAX_RULES:,} rules; merge some")
    return crane_settings.CraneConfig(configuration, tuple(rules), dict(overrides))


def _read(path: Path) -> list[_Settings | crane_settings.CraneRule]:
    documents = read_documents(path, "crane config")
    try:
        parts = list(_parts(documents))
    except InputError as error:
        raise InputError(f"crane config {path}: {error}") from None
    if not parts:
        raise InputError(
            f"crane config {path} holds no RecommendationConfiguration, RecommendationRule or "
            "settings; check that it is the right file"
        )
    return parts


def _parts(document: Any) -> Iterator[_Settings | crane_settings.CraneRule]:
    """Yields a document's settings and rules, skipping the other kinds in crane's manifests."""
    if isinstance(document, list):
        for item in document:
            yield from _parts(item)
        return
    if not isinstance(document, dict):
        raise InputError("expected a Kubernetes object or settings; write lines of `key: value`")
    kind = str(document.get("kind") or "")
    if kind.lower() == "recommendationrule":
        yield _rule(_convert(document, _Rule, kind))
    elif kind.lower() == "recommendationconfiguration" or "recommenders" in document:
        recommenders = _convert(
            document, _Configuration, "RecommendationConfiguration"
        ).recommenders
        yield _resource_settings(recommenders) or {}
    elif kind.lower() == "configmap":
        yield from _config_map_parts(_convert(document, _ConfigMap, kind))
    elif kind.lower().endswith("list") and "items" in document:
        yield from _parts(_convert(document, _List, "List").items or [])
    elif not kind:
        yield _checked(document)
    elif isinstance(spec := document.get("spec"), dict) and "resourceSelectors" in spec:
        raise InputError(f"kind {kind[:80]!r} is not read; write it as a RecommendationRule")


def _config_map_parts(config_map: _ConfigMap) -> Iterator[_Settings | crane_settings.CraneRule]:
    for key, text in (config_map.data or {}).items():
        if text and "recommenders" in text:  # other entries need not be YAML
            for document in parse_documents(text, f"ConfigMap entry {key[:80]!r}"):
                recommenders = _convert(document, _Configuration, "ConfigMap entry").recommenders
                yield _resource_settings(recommenders) or {}


def _convert(document: Any, schema: type[_Schema], what: str) -> _Schema:
    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"not a valid {what}: {str(error)[:200]!r}; fix that field") from None


def _resource_settings(recommenders: Sequence[_Recommender]) -> _Settings | None:
    """Returns the settings of the Resource recommender, or None if it is not listed."""
    for each in recommenders:
        if each.config and each.name.lower() not in map(str.lower, _RECOMMENDERS):
            raise InputError(
                f"crane has no recommender {each.name[:80]!r}; use {', '.join(_RECOMMENDERS)}"
            )
    maps = [each.config or {} for each in recommenders if each.name.lower() == "resource"]
    return _checked({key: text for each in maps for key, text in each.items()}) if maps else None


def _checked(settings: dict[str, Any]) -> _Settings:
    for key, text in settings.items():
        if not isinstance(text, str):
            raise InputError(f"{key[:80]!r} needs one plain value; write it as `key: value`")
        crane_settings.parse_setting(key, text)
    return settings


def _rule(rule: _Rule) -> _Settings | crane_settings.CraneRule:
    """Converts a RecommendationRule, or returns {} if it has no Resource recommender.

    A rule that is only for other recommenders must not hide a later rule.
    """
    settings = _resource_settings(rule.spec.recommenders)
    if settings is None:
        return {}
    return crane_settings.CraneRule(
        name=rule.metadata.name if rule.metadata else "",
        selectors=tuple(map(_selector, rule.spec.resource_selectors)),
        namespaces=_namespaces(rule.spec.namespace_selector or _NamespaceSelector()),
        settings=settings,
    )


def _namespaces(selector: _NamespaceSelector) -> frozenset[str] | None:
    every = (selector.any or "false").lower()
    if every not in _TRUE | _FALSE:
        raise InputError(f"namespaceSelector.any is {every[:80]!r}; give true or false")
    return None if every in _TRUE else frozenset(selector.match_names or ())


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
