"""What the chart renders for OpenShift. The rules are those of its `restricted-v2` SCC."""

import pytest

from tests.chart.helm import NAMESPACE, RELEASE, container_of, render
from tests.lab.kubelab.common import LabError

pytestmark = pytest.mark.lab

OPENSHIFT = {"openshift": {"enabled": True, "monitoring": True}}
ALLOWED_VOLUMES = {"configMap", "emptyDir", "persistentVolumeClaim", "projected", "secret"}


@pytest.fixture(scope="module")
def objects():
    return render(OPENSHIFT | {"shards": {"count": 2}, "automation": {"enabled": True}})


def workloads(objects):
    found = (each for each in objects if "template" in each.get("spec", {}))
    return {
        each["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/component"]: each
        for each in found
    }


def monitoring_viewers(objects):
    bindings = (each for each in objects if each["kind"] == "ClusterRoleBinding")
    return {
        (subject["namespace"], subject["name"])
        for each in bindings
        if each["roleRef"]["name"] == "cluster-monitoring-view"
        for subject in each["subjects"]
    }


def test_every_pod_leaves_its_user_and_groups_to_the_scc(objects):
    assert workloads(objects).keys() == {"operator", "shards", "webhook", "uninstall"}
    for workload in workloads(objects).values():
        spec = workload["spec"]["template"]["spec"]
        assert not spec["securityContext"].keys() & {"runAsUser", "runAsGroup", "fsGroup"}
        assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert container_of(workload)["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert all(each.keys() - {"name"} <= ALLOWED_VOLUMES for each in spec.get("volumes", ()))


@pytest.mark.parametrize("component", ["operator", "shards"])
def test_the_accounts_token_and_the_service_ca_are_given_for_thanos_querier(objects, component):
    workload = workloads(objects)[component]
    container = container_of(workload)
    flags = dict(each.partition("=")[::2] for each in container["args"])
    assert flags["--prometheus"] == "openshift-monitoring/https:thanos-querier:9091"
    [mount] = (each for each in container["volumeMounts"] if each["name"] == "prometheus")
    volumes = {each["name"]: each for each in workload["spec"]["template"]["spec"]["volumes"]}
    token, ca = volumes["prometheus"]["projected"]["sources"]
    [item] = ca["configMap"]["items"]
    assert (ca["configMap"]["name"], item["key"]) == ("openshift-service-ca.crt", "service-ca.crt")
    folder = mount["mountPath"]
    assert flags["--prometheus-token-file"] == f"{folder}/{token['serviceAccountToken']['path']}"
    assert flags["--prometheus-ca"] == f"{folder}/{item['path']}"


def test_only_the_accounts_that_read_history_may_view_monitoring(objects):
    assert monitoring_viewers(objects) == {(NAMESPACE, RELEASE), (NAMESPACE, f"{RELEASE}-shards")}
    unbound = {"openshift": OPENSHIFT["openshift"] | {"bindMonitoringView": False}}
    assert not monitoring_viewers(render(unbound))


def test_no_token_is_sent_unless_the_built_in_monitoring_is_chosen():
    objects = render({"openshift": {"enabled": True}, "prometheus": {"address": "own/store:9090"}})
    assert not any("token" in each for each in container_of(workloads(objects)["operator"])["args"])
    assert not monitoring_viewers(objects)


@pytest.mark.parametrize("other", [{"address": "https://store.example"}, {"route": "proxy"}])
def test_the_token_cannot_be_pointed_at_another_store(other):
    with pytest.raises(LabError, match=r"openshift\.monitoring|prometheus\.route"):
        render(OPENSHIFT | {"prometheus": other})
