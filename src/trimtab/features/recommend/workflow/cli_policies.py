"""Reads a cluster's Policies for a command's scan, and lays the user's options over them."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from msgspec import field

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.scope import context_namespace
from trimtab.cluster.snapshot.kinds import forbidden_note
from trimtab.features.recommend.model.policy_specs import FIELD_BY_FLAG, SizingSpec
from trimtab.features.recommend.model.report import UNREAD_POLICY
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.policies import (
    EffectivePolicy,
    SizingPolicies,
    effective_policy,
    read_spec,
    spec_options,
)
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.crds.policies import (
    CLUSTER_POLICY,
    GROUP_VERSION,
    Conditions,
    CustomResourcePart,
    PolicyObject,
)
from trimtab.k8s.crds.recommendations import RecommendationSpec
from trimtab.k8s.workloads import Workload
from trimtab.sizing.settings import PARSERS, Settings

_CONCURRENT_LISTS = 6
_API = f"/apis/{GROUP_VERSION}"
_EVERYWHERE = ""
_UNREAD = Note(
    UNREAD_POLICY,
    "`apply` lowers nothing in it, since a policy that you may not read could set a minimum, and "
    "no ready Recommendation shows its settings. Run `trimtab doctor` for the permissions to ask "
    "for, or give --no-policies if no policy applies.",
)


class _PublishedSettings(CustomResourcePart, frozen=True):
    """Holds the part of a Recommendation's status that says how the operator sizes its workload."""

    policy: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    conditions: Conditions = ()


class _SettingsOfWorkload(CustomResourcePart, frozen=True):
    spec: RecommendationSpec
    status: _PublishedSettings = _PublishedSettings()


class ListedPolicies(NamedTuple):
    """The policies that the user may read."""

    cluster: PolicyObject | None
    # By namespace, or under "" for the whole cluster. One that could not be listed has no entry.
    listed: Mapping[str, list[PolicyObject]]
    forbidden: frozenset[str] = frozenset()  # the resources that exist and that answered with 403
    published: Mapping[str, _PublishedSettings] = {}  # by workload UID, where policies are unread

    def has_policies_of(self, namespace: str) -> bool:
        return _EVERYWHERE in self.listed or namespace in self.listed

    def is_incomplete(self, namespace: str) -> bool:
        """Whether a policy that could not be read may govern a namespace's workloads."""
        unlisted = "policies" in self.forbidden and not self.has_policies_of(namespace)
        return unlisted or "clusterpolicies" in self.forbidden

    def notes(self, workloads: Iterable[Workload]) -> Iterator[Note]:
        """Yields notes on the policies that may bind these workloads but could not be read."""
        namespaces = {each.namespace for each in workloads if each.uid not in self.published}
        if "clusterpolicies" in self.forbidden and namespaces:
            what = "the ClusterPolicy's defaults, such as its minimums"
            yield forbidden_note(what, "get", "clusterpolicies")
        unlisted = sorted(namespaces - self.listed.keys())
        if "policies" in self.forbidden and unlisted and _EVERYWHERE not in self.listed:
            yield forbidden_note(f"the Policies of {some_of(unlisted)}", "list", "policies")


async def read_policies(client: Client, namespaces: Sequence[str]) -> ListedPolicies:
    """Reads the ClusterPolicy, and the Policies of `namespaces` or else of the whole cluster.

    What is forbidden, or has no CRD, is left out.
    """
    listed: dict[str, list[PolicyObject]] = {}
    cluster: PolicyObject | None = None
    forbidden: set[str] = set()
    slots = asyncio.Semaphore(_CONCURRENT_LISTS)

    @contextmanager
    def reading(resource: str) -> Iterator[None]:
        try:
            with tolerating(404):
                yield
        except HttpError as error:
            if error.status != 403:
                raise
            forbidden.add(resource)

    async def read_cluster_policy() -> None:
        nonlocal cluster
        with reading("clusterpolicies"):
            cluster = await client.get(f"{_API}/clusterpolicies/{CLUSTER_POLICY}", PolicyObject)

    async def list_policies(namespace: str) -> None:
        scope = f"/namespaces/{namespace}" if namespace else ""
        with reading("policies"):
            async with slots:
                listed[namespace] = await client.list(f"{_API}{scope}/policies", PolicyObject)

    # A user who may list nothing across the cluster gets a scan of the context's namespace.
    scopes = namespaces or (_EVERYWHERE, context_namespace(client))
    await together(read_cluster_policy(), *map(list_policies, scopes))
    if _EVERYWHERE in listed:
        listed = {_EVERYWHERE: listed[_EVERYWHERE]}
    # RBAC answers 403 even where there is no CRD, and then nothing was missed.
    served = await _served_resources(client) if forbidden else ()
    return ListedPolicies(cluster, listed, frozenset(forbidden.intersection(served)))


async def with_published_settings(
    client: Client, found: ListedPolicies, namespaces: Iterable[str]
) -> ListedPolicies:
    """Makes up for forbidden policies with what the user may read in each namespace.

    That is its Policies, and the settings that the operator published in ready Recommendations.
    """
    listed, published = dict(found.listed), {}
    slots = asyncio.Semaphore(_CONCURRENT_LISTS)

    async def read(namespace: str) -> None:
        root = f"{_API}/namespaces/{namespace}"
        async with slots:
            if not found.has_policies_of(namespace):
                with tolerating(403, 404):
                    listed[namespace] = await client.list(f"{root}/policies", PolicyObject)
            if found._replace(listed=listed).is_incomplete(namespace):
                with tolerating(403, 404):
                    for each in await client.list(f"{root}/recommendations", _SettingsOfWorkload):
                        states = ((c.type, c.status) for c in each.status.conditions)
                        if each.spec.workload.uid and ("Ready", "True") in states:
                            published[each.spec.workload.uid] = each.status

    await together(*map(read, filter(found.is_incomplete, namespaces)))
    return found._replace(listed=listed, published=published)


async def _served_resources(client: Client) -> list[str]:
    """Lists the resources of trimtab's API group, which every authenticated user may ask for."""
    with tolerating(403, 404):
        return [each["name"] for each in (await client.get(_API, dict[str, Any]))["resources"]]
    return []


class OverriddenPolicies:
    """Gives each workload the settings of its Policy, except where the user gave an option."""

    def __init__(self, found: ListedPolicies, options: RecommendOptions, own: Settings) -> None:
        policies = (policy for each in found.listed.values() for policy in each)
        self._policies = SizingPolicies(found.cluster, policies)
        self._found, self._options, self._own = found, options, own
        self._known: dict[tuple[str, str | None, str], tuple[Settings | None, Note | None]] = {}

    def of(self, workload: Workload) -> tuple[Settings | None, Note | None]:
        """Returns a workload's settings, or None to leave it alone, and the note for its rows."""
        effective, unread = self._policies.effective(workload), False
        if effective.settings and self._found.is_incomplete(workload.namespace):
            published = self._as_published(workload, effective)
            effective, unread = published or effective, not published
        namespace = workload.namespace if effective.policy else _EVERYWHERE
        key = namespace, effective.policy, repr(effective.given)
        if key not in self._known:
            self._known[key] = self._resolve(effective)
        settings, note = self._known[key]
        return settings, _UNREAD if settings and unread else note

    def _as_published(self, workload: Workload, read: EffectivePolicy) -> EffectivePolicy | None:
        """Fills in the unread policies from the workload's Recommendation, if that is current."""
        published = self._found.published.get(workload.uid or "")
        has_policies = self._found.has_policies_of(workload.namespace)
        if published and (published.policy == read.policy or not has_policies):
            with suppress(InputError):  # a newer operator wrote it, or the Policy has changed
                defaults = read_spec(published.settings, SizingSpec)
                merged = effective_policy(published.policy, read.spec or SizingSpec(), defaults)
                return merged._replace(spec=read.spec)
        return None

    def _resolve(self, effective: EffectivePolicy) -> tuple[Settings | None, Note | None]:
        name = f"Policy {effective.policy}" if effective.policy else "The ClusterPolicy"
        if effective.problem:
            return None, _skipped_note("bad-policy", effective.problem)
        if effective.mode == "Ignore":
            return None, _skipped_note("policy-ignores", f"{name} has the mode Ignore")
        fields, given = _set_options(read_spec(effective.given, SizingSpec)), self._options.given
        if not fields:
            return self._own, None
        # The user's preset replaces a Policy's risks, as a Policy's replaces the defaults'.
        overriding = {
            each: each if each in given else "preset"
            for each in fields
            if each in given or (each in PARSERS and "preset" in given)
        }
        followed = {each: value for each, value in fields.items() if each not in overriding}
        try:
            settings = read_request(RecommendOptions(followed | given)).settings
        except InputError as error:
            return None, _skipped_note("bad-policy", f"{name} contradicts an option: {error}")
        own = _set_options(effective.spec) if effective.spec else fields
        sources = (
            (name, [each for each in followed if each in own]),
            ("The ClusterPolicy", [each for each in followed if each not in own]),
        )
        sentences = [
            f"{source} sets {', '.join(f'{_field(n)}: {_shown(fields[n])}' for n in names)}."
            for source, names in sources
            if names
        ]
        sentences += (
            f"The option {_flag(option)} overrides the policy's {_field(each)}."
            for each, option in overriding.items()
        )
        return settings, Note("policy", " ".join(sentences))


def _skipped_note(code: str, why: str) -> Note:
    return Note(code, f"It is left as it is, since {why}. With --no-policies it is sized.")


def _set_options(spec: SizingSpec) -> dict[str, Any]:
    return {name: value for name, value in spec_options(spec).items() if value is not None}


def _flag(option: str) -> str:
    return RecommendOptions.declared[option].flag


def _field(option: str) -> str:
    return FIELD_BY_FLAG[_flag(option)]


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
