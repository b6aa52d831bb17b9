"""What `helm template` makes of the values. No cluster is needed."""

import json
import re
import subprocess
import tomllib

import pytest
import yaml

from tests.chart.helm import CHART, NAMESPACE, RELEASE, container_of, helm, render
from tests.chart.image import PROJECT
from tests.lab.kubelab.common import LabError
from trimtab.features.pressure.logic.marks import TAINT

pytestmark = pytest.mark.lab

READING = {"get", "list", "watch"}
GUARD = {("", "pods/eviction"), ("", "events"), (NAMESPACE, "configmaps")}
DRY_RUN = {("", "pods")}
EVERYTHING = {
    "rebalance": {"allow": "act"},
    "pressure": {"allow": "act"},
    "shards": {"count": 2},
    "automation": {"enabled": True},
    "monitoring": {"serviceMonitor": True, "prometheusRule": True, "dashboard": True},
}
STORE = {"address": "monitoring/https:prometheus:9090/prefix"}


def one(objects, kind):
    named = re.compile(f"{RELEASE}(-dashboard|-shards-.*)?")
    (found,) = (o for o in objects if o["kind"] == kind and named.fullmatch(o["metadata"]["name"]))
    return found


def rights(objects, account=RELEASE):
    """(namespace, resource, name, verb) for all that is bound to the account."""
    by_name = {
        (o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in objects
    }
    subject = {"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}
    found = set()
    for binding in (each for each in objects if subject in each.get("subjects", ())):
        space, role = binding["metadata"].get("namespace"), binding["roleRef"]
        for rule in by_name[role["kind"], space, role["name"]]["rules"]:
            found |= {
                (space or "", resource, name, verb)
                for resource in rule["resources"]
                for name in rule.get("resourceNames", [""])
                for verb in rule["verbs"]
            }
    return found


def writable(objects, account=RELEASE):
    return {(at, what) for at, what, _, verb in rights(objects, account) if verb not in READING}


@pytest.fixture(scope="module")
def default():
    return render({})


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


def test_by_default_it_can_write_only_its_own_resources(default):
    own = {("", name) for name in ("recommendations", "policies/status", "clusterpolicies/status")}
    assert writable(default) == own | {(NAMESPACE, "leases")}
    assert not {"configmaps", "nodes/stats"} & {what for _, what, _, _ in rights(default)}
    assert not {"Job", "ClusterPolicy"} & {each["kind"] for each in default}


@pytest.mark.parametrize(
    ("feature", "level", "more"),
    [
        ("rebalance", "report", set()),
        ("pressure", "report", set()),
        ("rebalance", "act", GUARD | DRY_RUN),
        ("pressure", "act", GUARD | {("", "nodes"), ("", "nodes/status")}),
    ],
)
def test_rights_to_act_come_only_with_their_feature(default, feature, level, more):
    objects = render({feature: {"allow": level}})
    assert writable(objects) - writable(default) == more
    told = {each for each in container_of(one(objects, "StatefulSet"))["args"] if "allow" in each}
    expected = [f"{feature}-report", feature][: 2 if level == "act" else 1]
    assert told == {f"--allow={each}" for each in expected}


def test_only_automation_brings_the_right_to_resize(default):
    objects = render({"automation": {"enabled": True}})
    assert writable(objects) - writable(default) == GUARD | DRY_RUN | {("", "pods/resize")}


def test_pods_may_be_created_only_where_that_is_limited_to_dry_runs():
    objects = render(EVERYTHING | {"rbac": {"admissionPolicy": False}})
    assert not DRY_RUN & writable(objects)


@pytest.mark.parametrize(
    ("values", "feature", "right"),
    [
        ({"automation": {"enabled": True}}, "automation", "pods/resize"),
        ({"pressure": {"allow": "act"}}, "pressure", "nodes"),
    ],
)
def test_the_values_alone_bring_the_uninstall_hook(values, feature, right):
    objects = render(values)
    (job,) = (each for each in objects if each["kind"] == "Job")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "pre-delete"
    assert container_of(job)["args"][3:] == [f"--only={feature}"]
    changed = {what for _, what in writable(objects, f"{RELEASE}-uninstall")}
    assert changed & {"pods/resize", "nodes"} == {right}


def test_no_account_gets_a_dangerous_right(everything):
    accounts = [each["metadata"]["name"] for each in everything if each["kind"] == "ServiceAccount"]
    granted = set().union(*(rights(everything, each) for each in accounts))
    for space, resource, name, verb in granted:
        assert not re.search(r"\*|proxy|portforward|exec", resource + verb)
        assert space in ("", NAMESPACE)
        if resource in ("secrets", "configmaps") and not space:
            assert resource == "configmaps" and name.startswith("trimtab-") and verb in READING
        assert (resource, verb) != ("pods", "delete")
    assert len(accounts) == 4 and not writable(everything, f"{RELEASE}-shards")


def test_the_service_proxy_is_granted_for_one_service(default):
    more = rights(render({"prometheus": STORE | {"route": "proxy"}})) - rights(default)
    name = "https:prometheus:9090"
    assert more == {("monitoring", "services/proxy", name, verb) for verb in ("get", "create")}


def test_the_docs_give_each_right_and_its_reason():
    def row(feature, place, rule):
        group, names = rule["apiGroups"][0], rule.get("resourceNames", ())
        what = ", ".join(rule["resources"]) + (f" ({group})" if group else "")
        what += f" named {', '.join(f'`{each}`' for each in names)}" if names else ""
        return f"`{feature}`", place, what, ", ".join(rule["verbs"])

    granted = [
        row(feature, place, rule)
        for feature, places in yaml.safe_load((CHART / "permissions.yaml").read_text()).items()
        for place, rules in places.items()
        for rule in rules
    ]
    page = (PROJECT / "docs" / "permissions.md").read_text()
    lines = page.partition("| Set | Where |")[2].partition("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert [tuple(each[:4]) for each in rows] == granted
    assert all(each[4] for each in rows)


def test_every_config_map_may_be_read_only_if_a_value_says_so():
    def readers(values):
        rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}
        objects = render(values | {"prometheus": STORE, "shards": {"count": 1}})
        return sum(rule in each["rules"] for each in objects if each["kind"] == "ClusterRole")

    assert readers({}) == 0
    assert readers({"rbac": {"readConfigMaps": True}}) == 2  # the operator and the shards


def test_credentials_come_from_a_secret_as_files_and_variables():
    keys = {"username": "u", "password": "p", "ca": "root.pem", "token": "t"}
    values = {"prometheus": STORE | {"existingSecret": "login", "secretKeys": keys}}
    objects = render(values | {"shards": {"count": 1}})
    for workload in (one(objects, "StatefulSet"), one(objects, "Job")):
        container = container_of(workload)
        sources = {e["name"]: e["valueFrom"].get("secretKeyRef") for e in container["env"]}
        assert sources["TRIMTAB_PROMETHEUS_PASSWORD"] == {"name": "login", "key": "p"}
        volumes = {each["name"]: each for each in workload["spec"]["template"]["spec"]["volumes"]}
        mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
        files = {e["key"]: e["path"] for e in volumes["prometheus"]["secret"]["items"]}
        for flag, key in {"ca": "root.pem", "token-file": "t"}.items():
            assert f"--prometheus-{flag}={mounts['prometheus']}/{files[key]}" in container["args"]


def test_without_persistence_the_volume_is_an_empty_dir():
    spec = one(render({"persistence": {"enabled": False}}), "StatefulSet")["spec"]
    assert "volumeClaimTemplates" not in spec
    assert {"name": "data", "emptyDir": {"sizeLimit": "10Gi"}} in spec["template"]["spec"][
        "volumes"
    ]


def test_every_pod_is_read_only_and_tolerates_the_taint(everything):
    pods = [o["spec"]["template"]["spec"] for o in everything if "template" in o.get("spec", ())]
    assert len(pods) == 4
    for pod in pods:
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert [each["key"] for each in pod["tolerations"]] == [TAINT]


def test_the_same_scan_keeps_its_job_and_another_gets_a_new_one():
    def job(at):
        return one(render({"shards": {"count": 2, "at": at}}), "Job")["metadata"]["name"]

    assert job("2026-03-01T00:00:00Z") == job("2026-03-01T00:00:00Z") != job("2026-03-02T00:00:00Z")


def test_a_shard_writes_its_report_to_the_claim(tmp_path):
    shard = container_of(one(render({"shards": {"count": 2, "existingClaim": "c"}}), "Job"))
    (tmp_path / "trimtab").write_text('#!/bin/sh\necho "$@"; exit 3\n')
    (tmp_path / "trimtab").chmod(0o755)
    mount = next(each["mountPath"] for each in shard["volumeMounts"] if each["name"] == "reports")
    command = [word.replace(mount, str(tmp_path)) for word in shard["command"]]
    environment = {"PATH": f"{tmp_path}:/bin", "SHARD": "1"}
    assert subprocess.call([*command, *shard["args"]], env=environment) == 3
    assert (tmp_path / "shard-1.json").read_text().split() == shard["args"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "build the project's Dockerfile"),
        ({"pressure": {"allow": True}}, "pressure.allow"),
        ({"persistance": {}}, "persistance"),
        ({"prometheus": {"route": "proxy"}}, "set prometheus.address"),
        ({"prometheus": STORE | {"existingSecret": "s"}}, "go together"),
        ({"prometheus": {"existingSecret": "s", "secretKeys": {"token": "t"}}}, "that you name"),
    ],
)
def test_wrong_values_are_named(values, message):
    with pytest.raises(LabError, match=message):
        helm("template", values=values)


def test_the_monitoring_objects_fit_together(everything):
    monitor, service = one(everything, "ServiceMonitor")["spec"], one(everything, "Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "trimtab"
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert json.loads(one(everything, "ConfigMap")["data"]["trimtab.json"])["panels"]

    assert monitor["endpoints"][0]["honorLabels"]
    alerts = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert one(everything, "PrometheusRule")["spec"] == alerts


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert chart["appVersion"] == chart["version"] == project["version"]
