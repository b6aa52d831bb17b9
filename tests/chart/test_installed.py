"""The image of the Dockerfile, installed by Helm, under the chart's own rights."""

import json
import re

import pytest
import yaml

from tests.chart.helm import CHART, NAMESPACE, RELEASE, helm
from tests.chart.scenarios import DISK, HOGS, SHOP, evictions, marks, places
from tests.chart.site import CROWDED, EMPTY, HOME, manifest, pod_spec
from trimtab.base.quantity import Quantity
from trimtab.base.resources import MI

AS_OPERATOR = f"--as=system:serviceaccount:{NAMESPACE}:{RELEASE}"


def assert_covers_the_shop(status):
    (container,) = status["containers"]
    assert container["current"]["requests"]["memory"] == "16Mi"
    memory = Quantity.parse(container["recommended"]["requests"]["memory"])
    assert 100 * MI < memory.value < 400 * MI


def test_without_prometheus_it_sizes_from_its_own_recording(by_default):
    assert_covers_the_shop(by_default.recommendation)


def test_by_default_it_changes_nothing(by_default):
    assert by_default.after == by_default.before
    assert not by_default.state and not any(by_default.marks.values())
    assert "no right to change" in by_default.notes


def test_with_rights_only_to_report_it_names_the_pods_and_leaves_them(by_default, reporting):
    (hog,), filler = reporting.pods
    assert hog.startswith(f"pod/{HOGS}/hog-") and filler == {f"pod/{DISK}/filler"}
    reasons = {each["type"]: each["reason"] for each in reporting.status["conditions"]}
    assert reasons["Rebalance"] == reasons["Pressure"] == "Reporting"
    assert reporting.after == by_default.before and not any(reporting.marks.values())


def test_it_finds_prometheus_without_the_service_proxy(played):
    assert_covers_the_shop(played("prometheus"))


def test_once_told_to_it_moves_one_pod_off_the_crowded_node(installed, played):
    played("rebalance")
    assert (places(installed), len(evictions(installed, HOGS))) == ([CROWDED, EMPTY], 1)


def test_once_told_to_it_taints_the_full_node_and_evicts_the_culprit(installed, played):
    played("pressure")
    assert evictions(installed, DISK) == ["filler"]
    assert [each["metadata"]["name"] for each in installed.get("pods", DISK)] == ["small"]
    assert {node for node, found in marks(installed).items() if "taint" in found} == {HOME}


def test_the_uninstall_hook_outlasts_the_right_to_taint(installed, played):
    words = (f"--kubeconfig={installed.lab.kubeconfig}", "--dry-run=server")
    assert f"{RELEASE}-uninstall" in helm("upgrade", *words, values={})


def test_the_shards_logs_merge_into_one_report(played):
    seen = played("shards")
    assert (seen.ends, seen.status, seen.report["complete"]) == ({"Complete"}, 0, True)
    rows = {(row["namespace"], row["workload"]): row for row in seen.report["containers"]}
    assert rows[SHOP, "web"]["usage"]["memory_max"] > 100 * MI
    assert rows[HOGS, "hog"]["usage"]["memory_max"] > 600 * MI


# Whether this has series depends on the timing of the scenarios. test_monitoring.py covers it.
AT_RISK = "trimtab_workload_at_risk"


def test_every_panel_of_the_dashboard_has_data(installed, played):
    dashboard = json.loads((CHART / "files" / "dashboard.json").read_text())
    for query in (target["expr"] for panel in dashboard["panels"] for target in panel["targets"]):
        query = query.replace("$job", "trimtab").replace("$namespace", ".*")
        if AT_RISK not in query:
            installed.wait_for(query, lambda query=query: installed.query(query))


def test_the_alerts_read_real_series_and_are_quiet(installed, played):
    (group,) = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"]
    for rule in (each for each in group["rules"] if AT_RISK not in each["expr"]):
        # Some series exist only in trouble, so those labels are left out.
        for series in re.findall(r'\w+\{job="trimtab"', rule["expr"]):
            assert installed.query(series + "}"), series
        installed.wait_for(rule["alert"], lambda rule=rule: not installed.query(rule["expr"]))


def test_tenants_write_policies_and_only_read_recommendations(installed):
    for role in ("view", "edit"):
        binding = ("rolebinding", role, f"--clusterrole={role}", f"--user={role}")
        installed.kubectl("create", "-n", SHOP, *binding)

    def verbs(user, resource):
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
        body = json.dumps(review | {"spec": {"namespace": SHOP}})
        words = ("create", f"--as={user}", "--validate=false", "-f-", "-ojson")
        rules = json.loads(installed.kubectl(*words, stdin=body))["status"]["resourceRules"]
        return {verb for rule in rules if resource in rule["resources"] for verb in rule["verbs"]}

    reading = {"get", "list", "watch"}
    assert verbs("view", "policies") == verbs("edit", "recommendations") == reading
    assert verbs("edit", "policies") > reading | {"create"}
    assert verbs("edit", "clusterpolicies") == reading


@pytest.mark.parametrize(
    ("command", "refusal"),
    [
        ("create configmap other -n trimtab-system", "only its own ConfigMaps"),
        (f"label node {EMPTY} a=b", "neither labels nor cordons"),
        (
            f'patch node {EMPTY} -p {{"spec":{{"unschedulable":true}}}}',
            "neither labels nor cordons",
        ),
        (f"taint node {EMPTY} a=b:NoExecute", "only its own taint"),
    ],
)
def test_the_admission_policy_narrows_the_rights_to_act(installed, played, command, refusal):
    with pytest.raises(RuntimeError, match=refusal):
        installed.kubectl(*command.split(), AS_OPERATOR, "--dry-run=server")


def test_the_namespace_really_enforces_the_restricted_level(installed):
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        installed.apply(manifest("v1", "Pod", NAMESPACE, "lax", pod_spec("true")))


def test_it_never_restarted_or_lacked_a_right(by_default, reporting, uninstalled):
    assert [each["restartCount"] for each in uninstalled.pod["status"]["containerStatuses"]] == [0]
    logs = by_default.log + reporting.log + uninstalled.log
    lines = [json.loads(line) for line in logs.splitlines()]
    assert not [each for each in lines if re.search("forbidden|may not", str(each), re.I)]


def test_uninstalling_lifts_the_taint_and_leaves_only_data(site, uninstalled):
    assert uninstalled.marks[HOME] == {"taint", "condition", "annotation"}
    assert not any(marks(site).values())
    kinds = "all,leases,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
    kinds += ",clusterpolicies,validatingadmissionpolicies,mutatingwebhookconfigurations"
    ours = ("get", kinds, "-A", "-l", "app.kubernetes.io/name=trimtab", "-oname")
    site.wait_for("the release's objects to go", lambda: not site.kubectl(*ours))
    kinds = ("recommendations", "nodes", "pods", "deployments")
    left = [each for kind in kinds for each in site.get(kind)]
    assert not any(each["metadata"].get("finalizers") for each in left)
    assert len(site.get("persistentvolumeclaims", NAMESPACE)) == 1
