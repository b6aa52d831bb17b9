"""From Policies and the ClusterPolicy to settings, through the same parsers as the flags."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec
from msgspec.structs import asdict

from trimtab.base.errors import InputError
from trimtab.base.resources import RESOURCES
from trimtab.base.values import Values, as_positive_duration
from trimtab.cluster.guard.model import Rules
from trimtab.cluster.guard.options import take_rules
from trimtab.features.pressure.settings import PressureValues
from trimtab.features.rebalance import settings as rebalancing
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.crds.automation import AutomatedMode
from trimtab.k8s.crds.policies import (
    Bound,
    ClusterPolicySpec,
    Condition,
    GuardSpec,
    LabelSelector,
    Mode,
    PolicyObject,
    PolicySpec,
    PressureSpec,
    RebalanceSpec,
    Sizing,
    Spec,
)
from trimtab.k8s.workloads import Workload
from trimtab.operator.automation.logic.settings import Terms, read_terms
from trimtab.operator.logic.claims import Claim, claim_of, claimants, requirements
from trimtab.operator.logic.statuses import condition
from trimtab.sizing.settings import Settings

S = TypeVar("S", bound=Spec)

_RISKS = ("cpuRisk", "memoryRisk", "horizon")
# Fields whose options have other names.
_OPTIONS = {"resources": "resource", "namespaces": "namespace"}
_OPTIONS |= {"skip_labels": "skip_label", "skip_annotations": "skip_annotation"}
_FIELDS = {
    _OPTIONS.get(name, name): name
    for part in (Sizing, GuardSpec, RebalanceSpec, PressureSpec)
    for name in part.__struct_fields__
} | {"refresh": "interval"}
_FIELDS |= {f"{end}_{each}": f"{end}.{each}" for end in ("min", "max") for each in RESOURCES}


class Ruling(NamedTuple):
    """What holds for one workload."""

    policy: str | None
    mode: Mode
    settings: Settings | None  # None where it is not to be sized
    given: dict[str, Any]  # the sizing fields that `settings` come from
    problem: str | None = None  # nothing may be done to it until this is mended
    spec: PolicySpec | None = None


class ClusterRuling(NamedTuple):
    """With a `problem`, nothing may be acted on."""

    spec: ClusterPolicySpec
    rules: Rules
    problem: str | None = None


class Policies:
    """As they were at one moment. Any thread may use it."""

    def __init__(
        self,
        cluster: PolicyObject | None,
        policies: Iterable[PolicyObject],
        allowed: Collection[str] = (),
    ) -> None:
        self.allowed, spec = allowed, cluster.spec if cluster else {}
        self.cluster = _cluster_ruling(spec)
        try:
            with _naming("spec.defaults"):
                self._default = _ruling(None, _read(spec.get("defaults", {}), Sizing), Sizing())
        except InputError as error:
            self._default = _invalid(None, f"the ClusterPolicy is invalid: {error}")
        self._claims: dict[str, list[Claim]] = defaultdict(list)
        self._rulings: dict[tuple[str, str], Ruling] = {}
        self._terms: dict[str, dict[str | None, Terms]] = {}  # by namespace and Policy
        for policy in policies:
            claim = claim_of(policy)
            self._claims[claim.namespace].append(claim)
            self._rulings[claim.namespace, claim.policy] = self._resolve(policy, claim)

    def ruling(self, workload: Workload) -> Ruling:
        names = self.claimants(workload)
        return self._rulings[workload.namespace, names[0]] if names else self._default

    def terms(self, workload: Workload) -> Terms | None:
        """None unless it is automated."""
        automated = self._terms.get(workload.namespace)
        return automated.get(self.ruling(workload).policy) if automated else None

    def automates(self, namespace: str) -> bool:
        return namespace in self._terms

    def claimants(self, workload: Workload) -> list[str]:
        return claimants(self._claims.get(workload.namespace, ()), workload)

    def ready(self, policy: PolicyObject) -> Condition:
        """Of one of the objects that this was made from."""
        key = policy.metadata.namespace, policy.metadata.name
        if problem := self._rulings[key].problem if key[0] else self.cluster.problem:
            return condition("Ready", False, "Invalid", problem)
        automated = key[0] and self._rulings[key].mode in get_args(AutomatedMode)
        if automated and "automation" not in self.allowed:
            message = "It only recommends; to automate, set the Helm value automation.enabled=true."
            return condition("Ready", False, "NotAllowed", message)
        return condition("Ready", True, "Accepted", "It is in force.")

    def count(self, *, valid: bool) -> int:
        return sum((each.problem is None) == valid for each in self._rulings.values())

    def _resolve(self, policy: PolicyObject, claim: Claim) -> Ruling:
        try:
            with _naming("spec"):
                if claim.problem:
                    raise InputError(claim.problem)
                spec = _read(policy.spec, PolicySpec)
                ruling = _ruling(claim.policy, spec, _read(self._default.given, Sizing))
                terms = None
                if spec.mode == "AtCreation" or spec.mode == "InPlace":
                    terms = read_terms(spec.mode, spec.automation)
        except InputError as error:
            return _invalid(claim.policy, f"the Policy {claim.policy} is invalid: {error}")
        if self._default.problem:
            return _invalid(claim.policy, self._default.problem)
        if terms and "automation" in self.allowed:
            self._terms.setdefault(claim.namespace, {})[claim.policy] = terms
        settings = None if spec.mode == "Ignore" else ruling.settings
        return ruling._replace(mode=spec.mode, settings=settings, spec=spec)


def rebalance_settings(spec: ClusterPolicySpec) -> rebalancing.Settings:
    options = _options(spec.guard) | _options(spec.rebalance)
    with _naming("spec.rebalance"):
        acts = spec.rebalance.mode == "Act"
        return rebalancing.read_settings(options | {"apply": acts, "watch": True})


def pressure_values(spec: PressureSpec) -> PressureValues:
    options = _options(spec)
    values = PressureValues({"refresh": options.pop("interval"), **options})
    with _naming("spec.pressure"):
        values.policy(), values.most_tainted(), values.one("refresh", as_positive_duration)
        if doubts := values.doubts():
            raise InputError(doubts[0])
    return values


def with_field_names(message: str, prefix: str = "") -> str:
    """For a message that names flags. The operator's own flags stay as they are."""

    def field(match: re.Match[str]) -> str:
        option = (match[1] or "namespace").replace("-", "_")
        if option == "apply":
            return "the mode Act"
        if option not in _FIELDS or not (match[1] or prefix):  # a bare -n may be kubectl's
            return match[0]
        return prefix + re.sub("_(.)", lambda each: each[1].upper(), _FIELDS[option])

    return re.sub(r"(?<![\w'-])(?:--([a-z][-a-z]*)|-n\b)", field, message)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = str(error).replace("`$", f"`{path}")
        raise InputError(with_field_names(message, f"{path}.")) from None


def _read(fields: object, type: type[S]) -> S:
    try:
        return msgspec.convert(fields, type)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; mend it, or upgrade trimtab") from None


def _invalid(policy: str | None, problem: str) -> Ruling:
    return Ruling(policy, "Recommend", None, {}, problem)


def _ruling(policy: str | None, own: Sizing, defaults: Sizing) -> Ruling:
    given = _merged(_fields(own), _fields(defaults))
    settings = read_request(Values(_options(_read(given, Sizing)))).settings
    return Ruling(policy, "Recommend", settings, given)


def _fields(sizing: Sizing) -> dict[str, Any]:
    only = Sizing(**{name: getattr(sizing, name) for name in Sizing.__struct_fields__})
    return dict(msgspec.to_builtins(only))


def _merged(own: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A preset replaces the defaults' risks, as it would have no effect beside them."""
    kept = {k: v for k, v in defaults.items() if not ("preset" in own and k in _RISKS)}
    bounds: dict[str, Any] = {
        end: {**kept[end], **own[end]} for end in ("min", "max") if end in kept.keys() & own
    }
    return {**kept, **own, **bounds}


def _options(spec: Sizing | GuardSpec | RebalanceSpec | PressureSpec) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in asdict(spec).items():
        if isinstance(value, Bound):
            options |= {f"{name}_{each}": getattr(value, each) for each in RESOURCES}
        elif isinstance(value, LabelSelector):
            options[name] = _selector_text(value)
        elif name != "mode":
            options[_OPTIONS.get(name, name)] = value
    return {name: value for name, value in options.items() if value is not None}


def _selector_text(selector: LabelSelector) -> str | None:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    clauses = requirements(selector)
    for word in (word for each in clauses for word in (each.key, *each.values)):
        if not re.fullmatch(r"[-\w./]*", word):  # it would be read as more clauses or values
            raise InputError(f"{word[:80]!r} is not a label's key or value; mend the selector")
    return ",".join(forms[e.operator].format(e.key, ",".join(e.values)) for e in clauses) or None


def _cluster_ruling(fields: Mapping[str, Any]) -> ClusterRuling:
    try:
        with _naming("spec"):
            spec = _read(fields, ClusterPolicySpec)
        with _naming("spec.defaults"):
            _ruling(None, spec.defaults, Sizing())
        with _naming("spec.guard"):
            rules = take_rules(_options(spec.guard))
        rebalance_settings(spec), pressure_values(spec.pressure)
    except InputError as error:
        return ClusterRuling(ClusterPolicySpec(), Rules(), f"the ClusterPolicy is invalid: {error}")
    return ClusterRuling(spec, rules)
