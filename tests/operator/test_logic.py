"""Tests how Policies resolve, what a Recommendation holds, and when a status is written."""

import itertools
import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.builders import Seen, container, hpa, kill, plan, settings, workload
from trimtab.base.errors import InputError
from trimtab.base.times import MINUTE
from trimtab.features.pressure.settings import read_node_settings
from trimtab.features.recommend.model.policy_specs import SizingSpec
from trimtab.k8s.crds.drift import needs_update, published
from trimtab.k8s.crds.policies import CustomResourceMetadata, Finding, PolicyObject
from trimtab.k8s.crds.recommendations import (
    RecommendationObject,
    RecommendationSpec,
    RecommendationStatus,
)
from trimtab.k8s.workloads import Owner, Target
from trimtab.operator.logic import statuses
from trimtab.operator.logic.advice import advice_for, recommendation_name, reference_to
from trimtab.operator.options import OperatorOptions
from trimtab.operator.policies import (
    Policies,
    pressure_options,
    rebalance_settings,
    with_field_names,
)
from trimtab.operator.policy_specs import ClusterPolicySpec
from trimtab.operator.state import OperatorSettings

WEB = workload("1 1Gi", labels={"tier": "front"})
FRONT = {"matchLabels": {"tier": "front"}}


def policy(name="own", namespace="shop", created="2026", **spec):
    return PolicyObject(
        CustomResourceMetadata(name, namespace, generation=1, creation_timestamp=created), spec
    )


def cluster(**spec):
    return policy("default", "", **spec)


def test_fields_mean_what_the_flags_do_and_fall_back_on_the_defaults():
    defaults = cluster(defaults={"cpuRisk": "1%", "min": {"cpu": "50m", "memory": "64Mi"}})
    own = policy(min={"cpu": 1}, resources=["cpu"], limits="keep", horizon="2d")
    flags = {"cpu_risk": "1%", "min_cpu": "1", "min_memory": "64Mi", "horizon": "2d"}
    expected = settings(**flags, resource="cpu", limits="keep")
    assert Policies(defaults, [own]).effective(WEB).settings == expected
    assert Policies(None, []).effective(WEB).settings == settings()
    lean = Policies(defaults, [policy(preset="lean")]).effective(WEB)
    assert lean.settings.risk == settings(preset="lean").risk


def test_names_win_over_labels_and_those_over_the_namespace_and_then_the_oldest():
    policies = [
        policy("all", created="2020"),
        policy("young", selector=FRONT, created="2025"),
        policy("old", selector=FRONT, created="2024"),
        policy("named", workloads=["sts/web"]),
        policy("unmet", workloads=["sts/web"], selector={"matchLabels": {"tier": "back"}}),
        policy("foreign", "other", created="2000", workloads=["sts/web"]),
    ]
    assert Policies(None, policies).matching(WEB) == ["named", "old", "young", "all"]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"cpuRisk": "5"}, "spec.cpuRisk: "),
        ({"min": {"cpu": "2"}, "max": {"cpu": "1"}}, "lower spec.min.cpu"),
        ({"horizon": "1y"}, "spec.horizon: "),
        ({"mode": "Later"}, "`spec.mode`"),
        ({"guard": {"maxRestarts": 1000}}, "unknown field `guard`"),
        ({"workloads": ["web"]}, "KIND/NAME"),
        ({"workloads": ["StatefulSet/WEB"]}, "write statefulset/web"),
    ],
)
def test_an_invalid_policy_never_falls_back_on_another(spec, says):
    ruling = Policies(None, [policy("good", created="2030"), policy(**spec)]).effective(WEB)
    assert (ruling.policy, ruling.settings) == ("own", None)
    assert says in ruling.problem


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"guard": {"coolDown": "2h"}}, "spec.guard.coolDown: "),
        ({"guard": {"protect": ["Shop"]}}, "spec.guard.protect 'Shop'"),
        ({"rebalance": {"high": "50%", "low": "60%"}}, "above spec.rebalance.high"),
        ({"rebalance": {"namespaces": ["A"]}}, "spec.rebalance.namespaces 'A'"),
        ({"rebalance": {"selector": {"matchLabels": {"a": "b,c"}}}}, "'b,c' is not a label"),
        ({"pressure": {"minFree": 20}}, "for a percentage write 20%"),
        ({"pressure": {"interval": "0s"}}, "spec.pressure.interval: "),
        ({"defaults": {"max": {"memory": "1Mi"}}}, "spec.defaults.max.memory"),
    ],
)
def test_an_invalid_cluster_policy_stops_all_action_and_only_bad_defaults_stop_sizing(spec, says):
    policies = Policies(cluster(**{"rebalance": {"mode": "Act"}} | spec), [policy()])
    assert says in policies.cluster.problem
    assert policies.cluster.spec.rebalance.mode == "Disabled"
    assert (policies.effective(WEB).settings is None) == ("defaults" in spec)


def test_only_flags_that_have_a_field_are_renamed():
    said = "raise --max-age, give --kubelet-ca-file, or see `kubectl get pods -n shop`"
    assert with_field_names(said) == said.replace("--max-age", "maxAge")


ODD = ("", ".", "%", "0", "-1", "1e999", "9" * 32, "9" * 30 + "y", "nan", "1.2.3s", "\u0663", 2**63)
ODD += (1e300, 1e-300, -0.5, [], {})


def test_no_value_of_any_field_breaks_the_policies_of_others():
    for field, value in itertools.product(SizingSpec.__struct_encode_fields__, ODD):
        spec = {field: {"cpu": value, "memory": value} if field in ("min", "max") else value}
        policies = Policies(None, [policy(namespace="other", **spec)])
        assert policies.effective(WEB).settings == settings()
    for part in msgspec.structs.fields(ClusterPolicySpec):
        for field, value in itertools.product(part.default.__struct_encode_fields__, ODD):
            found = Policies(cluster(**{part.name: {field: value}}), []).cluster
            assert "--" not in (found.problem or "")


def test_the_guard_and_the_selectors_reach_the_workflows():
    others = {"matchExpressions": [{"key": "db", "operator": "DoesNotExist"}]}
    found = cluster(
        guard={"maxRestarts": 3, "coolDown": "1m", "protect": ["pay"]},
        rebalance={"mode": "Act", "selector": FRONT | others, "namespaces": ["shop"]},
        pressure={"skipLabels": ["keep"], "top": 2},
    )
    spec, rules, problem = Policies(found, []).cluster
    assert (problem, rules.cool_down, "pay" in rules.protected) == (None, MINUTE, True)
    moving = rebalance_settings(spec)
    [strategy] = moving.policy.strategies
    assert (moving.apply, moving.rules, strategy.goal.max_total) == (True, rules, 3)
    assert [each.operator for each in strategy.evictor.only] == ["In", "DoesNotExist"]
    assert strategy.evictor.namespaces == {"shop"}
    relieving = read_node_settings(pressure_options(spec.pressure))({})
    assert (relieving.skip_label, relieving.top) == ({"keep"}, 2)


def advise(subject, *seen, **options):
    return advice_for(subject, plan(subject, *seen, **options).rows)


def resized(advice):
    spec = json.loads(advice.patches.resize or '{"spec": {}}')["spec"]
    return {each["name"]: each["resources"] for section in spec.values() for each in section}


def test_the_resize_patch_leaves_out_what_cannot_safely_change_in_place():
    wanted = {"cpu": "200m", "memory": "300Mi"}
    three = (container("1 1Gi", role, role=role) for role in ("init", "sidecar", "main"))
    advice = advise(workload(*three), *["200m 300Mi"] * 3)
    assert resized(advice) == {"sidecar": {"requests": wanted}, "main": {"requests": wanted}}
    assert (advice.action, advice.cpu) == ("Patch", "2 -> 400m")

    scaled = advise(workload("1 1Gi", autoscalers=hpa()), "200m 300Mi")
    assert (scaled.action, len(scaled.patches.first)) == ("Convert", 1)
    assert resized(scaled) == {"app": {"requests": {"memory": "300Mi"}}}
    fitted = advise(workload("1 1Gi - 4Gi"), "200m 300Mi", limits="fit")
    assert resized(fitted) == {"app": {"requests": {"cpu": "200m"}}}
    assert resized(advise(workload("- -"), "200m 300Mi")) == {}


def test_the_action_says_how_to_get_there():
    assert advise(WEB, "1 1Gi").action == "None"
    assert advise(replace(WEB, target=None, change_at="there"), "200m 1Gi").action == "Manual"
    rollout = replace(workload("1 -"), target=Target("argoproj.io/v1alpha1", "Rollout", "web"))
    patches = advise(rollout, "200m 1Gi").patches
    assert (patches.type, json.loads(patches.template)[0]["op"]) == ("json", "test")


def test_any_workload_has_a_name_of_its_own_that_kubernetes_takes():
    names = [
        recommendation_name(Owner("JobGroup", each)) for each in ("a-b", "a_b", "A_b", "x" * 253)
    ]
    assert names[0] == "jobgroup-a-b" and len(set(names)) == 4
    assert all(len(each) <= 253 and each.islower() and "_" not in each for each in names)


def is_written(old, new):
    whose, old = reference_to(WEB), RecommendationStatus(**msgspec.structs.asdict(old))
    stored = published(
        RecommendationObject(CustomResourceMetadata("web"), RecommendationSpec(whose), old)
    )
    return needs_update(stored, whose, new)


@pytest.mark.parametrize(
    ("now", "written"),
    [
        (Seen("205m 310Mi", used="10m 10Mi"), False),
        (Seen("230m 300Mi"), True),
        (Seen("200m 250Mi"), True),
        (Seen("200m 300Mi", used="160m 305Mi"), True),
        (Seen("200m 300Mi", kills=(kill("200Mi"),)), True),
    ],
)
def test_drift_is_no_change_but_a_step_a_peak_or_an_oom_kill_is(now, written):
    assert is_written(advise(WEB, "200m 300Mi"), advise(WEB, now)) == written


def test_a_published_figure_never_stays_under_a_peak():
    low, high = (advise(WEB, Seen("200m 100Mi", used=f"10m {n}Mi")) for n in (300, 303))
    assert is_written(low, high) and not is_written(high, low)


def test_older_history_replaces_newer_only_for_a_new_policy():
    old = replace(advise(WEB, "200m 300Mi"), updated="2026-01-02T00:00:00Z")
    older = replace(advise(WEB, "400m 300Mi"), updated="2026-01-01T00:00:00Z")
    assert not is_written(old, older)
    assert is_written(old, replace(older, settings={"preset": "careful"}))


def test_steady_figures_are_renewed_twice_a_day():
    old = replace(advise(WEB, "200m 300Mi"), updated="2026-01-02T00:00:00Z")
    assert not is_written(old, replace(old, updated="2026-01-02T11:59:00Z"))
    assert is_written(old, replace(old, updated="2026-01-02T12:00:00Z"))


def test_findings_are_written_for_a_new_subject_and_not_for_new_figures():
    def status(found, now, *nodes):
        findings = tuple(Finding("overloaded", now, node) for node in nodes)
        latest = statuses.ReportedStatus("Reporting", now, findings) if nodes else None
        ready = Policies(found, []).ready(found)
        return statuses.cluster_status(found, ready, {"Rebalance": latest}, now)

    first = status(cluster(), "71%", "a")
    stored = replace(cluster(), status=msgspec.to_builtins(first))
    assert status(stored, "72%", "a") == status(stored, "72%") == first
    assert len(status(stored, "72%", "a", "b").rebalance) == 2


@pytest.mark.parametrize(
    "name", ["lease", "listen", "allow", "interval", "record_interval", "max_size", "history"]
)
def test_a_wrong_flag_is_named_before_anything_is_reached(name):
    with pytest.raises(InputError, match=f"^--{name.replace('_', '-')}: "):
        OperatorSettings(OperatorOptions({name: "wrong"}))
