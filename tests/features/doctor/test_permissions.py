"""The RBAC that `doctor` prints, applied to the real API server."""

import json
import re

import pytest

import trimtab
from tests.cluster.client.helpers import sections, write_kubeconfig
from tests.cluster.snapshot.objects import Space, said, unlisted
from tests.features.doctor.helpers import apply_fix, diagnose, run_doctor, text_of, with_status
from trimtab.features.doctor.logic.checks import rbac_objects
from trimtab.k8s.rbac import Permission


def rules(check):
    return [
        (
            item["metadata"].get("namespace"),
            resource,
            *rule["verbs"],
            *rule.get("resourceNames", ()),
        )
        for item in check["rbac"]["items"]
        for rule in item.get("rules", ())
        for resource in rule["resources"]
    ]


def test_the_printed_rules_fix_a_user_with_no_permissions(fleet):
    user = fleet.api.kubeconfig_for("default", "newcomer")
    namespace = fleet.truth["containers"][0]["namespace"]
    options = {
        "namespace": namespace,
        "prometheus": "monitoring/prometheus-operated:9090",
        "at": fleet.truth["end"],
        "history": "1d",
    }
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    checks = diagnose(user, *flags)
    assert with_status(checks, "failed") == {"required-rights", "workloads", "store"}
    assert sorted(rules(checks["required-rights"])) == sorted(
        [
            (namespace, "pods", "list"),
            ("monitoring", "services/proxy", "get", "prometheus-operated:9090"),
        ]
    )

    table = run_doctor(user, *flags).stdout
    assert max(len(line) for line in table.splitlines() if not line.startswith("kubectl ")) <= 80
    assert len(re.findall(r"^kubectl apply -f - .*--context \S+ <<", table, re.MULTILINE)) == 2
    required, optional = re.findall(r"<<'EOF'\n(.*?)^EOF$", table, re.DOTALL | re.MULTILINE)
    apply_fix(fleet.api, required)
    checks = diagnose(user, *flags)
    assert not with_status(checks, "failed") and "Range queries" in text_of(checks["read-method"])
    assert "create services/proxy" in text_of(checks["optional-rights"])
    assert trimtab.recommend(kubeconfig=user, cache=False, **options).complete

    apply_fix(fleet.api, optional)
    checks = diagnose(user, *flags)
    assert {"required-rights", "optional-rights"} <= with_status(checks, "ok")
    assert checks["read-method"]["message"] == "Remote read."
    report = trimtab.recommend(kubeconfig=user, cache=False, **options)
    assert report.complete and report.cluster.uid and not said(report, "skipped-check")


def test_without_flags_it_leads_to_the_whole_cluster_and_its_backend(fleet):
    user = fleet.api.kubeconfig_for("default", "surveyor")
    flags = ("--at", fleet.truth["end"], "--history", "1d")
    checks = diagnose(user, *flags)
    assert rules(checks["required-rights"]) == [(None, "pods", "list"), (None, "services", "list")]
    for _ in ("the cluster", "the store, once it is found"):
        fixes = (json.dumps(check["rbac"]) for check in checks.values() if check["rbac"])
        apply_fix(fleet.api, "\n".join(fixes))
        checks = diagnose(user, *flags)
    assert not with_status(checks, "failed") and not checks["optional-rights"]["rbac"]
    assert "Found among the Services: monitoring/" in checks["store"]["message"]


def test_only_what_is_missing_is_granted(api_server):
    space = Space(api_server)
    space.deployment("api")
    workloads = "pods", "deployments", "statefulsets", "daemonsets", "replicasets", "jobs"
    user = space.user(*workloads, "scaledobjects")
    policies = {(space.name, "policies"), (space.name, "recommendations")}  # if they have CRDs
    check = diagnose(user, "-n", space.name)["optional-rights"]
    assert {rule[:2] for rule in rules(check) if rule[0]} - policies == {
        (space.name, resource)
        for resource in (
            "cronjobs",
            "horizontalpodautoscalers",
            "limitranges",
            "resourcequotas",
            "namespaces",
            "pods",
        )
    }
    assert {rule[2] for rule in rules(check) if rule[1] == "pods"} == {"watch"}
    assert f"list limitranges in {space.name}: LimitRange bounds" in check["details"]


def test_scaled_objects_are_asked_for_where_keda_owns_an_hpa(api_server):
    space = Space(api_server)
    space.deployment("api")
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"}
    spec = {"scaleTargetRef": scaled, "maxReplicas": 3}
    owner = unlisted("keda.sh/v1alpha1", "ScaledObject", "api")
    space.add("autoscaling/v2", "HorizontalPodAutoscaler", "keda-hpa-api", spec, owner)
    user = space.user("pods", "horizontalpodautoscalers")
    check = diagnose(user, "-n", space.name)["optional-rights"]
    assert (space.name, "scaledobjects", "list") in rules(check)
    assert "list scaledobjects.keda.sh" in text_of(check)


def test_scaled_objects_are_asked_for_before_any_pod_can_be_listed(api_server):
    space = Space(api_server)
    space.scaled_object("events", "api")
    check = diagnose(space.user(), "-n", space.name)["optional-rights"]
    assert (space.name, "scaledobjects", "list") in rules(check)


def test_a_backend_with_a_login_needs_a_port_forward(api_server):
    space = Space(api_server)
    flags = (
        "-n",
        space.name,
        "--prometheus",
        "metrics/store:9090",
        "--prometheus-token",
        "s3cr3t!",
    )
    checks = diagnose(space.user("pods"), *flags)
    assert sorted(rules(checks["required-rights"])) == [
        ("metrics", "pods", "list"),
        ("metrics", "pods/portforward", "create"),
        ("metrics", "pods/portforward", "get"),
        ("metrics", "services", "get", "store"),
    ]
    assert "s3cr3t!" not in json.dumps(checks)


def test_a_refused_login_fails_the_connection(api_server, tmp_path):
    path = write_kubeconfig(
        tmp_path / "config", sections(api_server.kubeconfig)[0], {"token": "old"}
    )
    checks = diagnose(path)
    assert with_status(checks, "failed") == {"connection"}
    assert "Log in again" in checks["connection"]["fix"]


def test_a_missing_namespace_fails_and_an_impossible_one_is_wrong_usage(api_server):
    assert "no namespace nowhere" in text_of(
        diagnose(api_server.kubeconfig, "-n", "nowhere")["workloads"]
    )
    with pytest.raises(trimtab.InputError, match="is not a namespace's name"):
        run_doctor(api_server.kubeconfig, "-n", "No/where")


def test_two_users_fixes_do_not_replace_each_other():
    permission = Permission("list", "pods", "")
    first, second = (
        rbac_objects([permission], user)["items"][1] for user in ("oidc:one", "oidc:two")
    )
    assert first["metadata"] != second["metadata"]
    assert (first["subjects"][0]["kind"], first["subjects"][0]["name"]) == ("User", "oidc:one")
