"""What savings and rollouts need to know, read from a real API server."""

import pytest

import trimtab
from tests.cluster.snapshot.objects import WINDOW, Space, container, grant, snapshot, template
from tests.support.builders import codes
from trimtab.k8s.workloads import PodTerm, Requirement

pytestmark = pytest.mark.lab

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def own_server(_servers):
    """Savings count every pod and node, so other tests' would change them."""
    with _servers.api_server() as running:
        yield running


def add_node(api, name, ready="True", labels=None, annotations=None, **spec):
    room = {"cpu": "4", "memory": "16Gi", "pods": "4"}
    conditions = [{"type": "Ready", "status": ready}]
    status = {"capacity": room, "allocatable": room, "conditions": conditions}
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    api.create(
        {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}
    )


def test_a_scan_counts_the_nodes_that_could_go(own_server, prometheus_with):
    api, space = own_server, Space(own_server)
    role = "node-role.kubernetes.io/control-plane"
    add_node(api, "master", labels={role: ""}, taints=[{"key": role, "effect": "NoSchedule"}])
    add_node(api, "cordoned", unschedulable=True)
    add_node(api, "down", ready="Unknown")
    big, small = container(cpu="3"), container(cpu="100m")
    web = space.controller("StatefulSet", "web", pods=template(big), spec={"replicas": 6})
    logs = space.controller("DaemonSet", "logs", pods=template(small))
    for number in range(6):
        there = {"nodeName": f"n{number}"}
        add_node(api, f"n{number}")
        space.pod(f"web-{number}", web, big, spec=there)
        space.pod(f"logs-x2k4{'bcdfgh'[number]}", logs, small, spec=there)
        mirror = {"kubernetes.io/config.mirror": "1"}
        space.pod(f"proxy-n{number}", None, small, spec=there, annotations=mirror)
        space.uses(f"web-{number}", 0.05, 100)
    url = prometheus_with(space.series).url

    # Whatever the estimate, four pods to a node leave room for two of web's.
    options = {"cpu_price": "0.03", "memory_price": "0", **WINDOW}
    found = trimtab.recommend(kubeconfig=api.kubeconfig, prometheus=url, **options).savings.nodes
    assert (found.total, found.current, found.recommended) == (6, 6, 3)
    assert found.monthly == pytest.approx(3 * 4 * 0.03 * 730)

    partial = space.recommend(url).savings
    assert (partial.nodes, codes(partial)) == (None, {"nodes-unknown"})
    assert partial.requests.cpu > 0
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    grant(api, "default", "pod", rules, "default")
    assert not snapshot(api.kubeconfig_for("default", "pod"), []).has_every_pod


def test_a_node_that_something_holds_is_not_freed(own_server, prometheus_with):
    api, space = own_server, Space(own_server)
    autoscaler = "cluster-autoscaler.kubernetes.io/"
    scratch = {"volumes": [{"name": "scratch", "hostPath": {"path": "/tmp"}}]}
    held = [
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}, {}),
        ({"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}, {}),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}, {}),
        ({"schedulerName": "volcano"}, {}),
        ({}, {f"{autoscaler}safe-to-evict": "false"}),
        ({}, {"karpenter.sh/do-not-disrupt": "true"}),
    ]
    free = [
        ({"volumes": [{"name": "scratch", "emptyDir": {}}]}, {}),
        (scratch, {f"{autoscaler}safe-to-evict": "true"}),
        (scratch, {f"{autoscaler}safe-to-evict-local-volumes": "scratch"}),
    ]
    big, pods = container(cpu="3"), [({}, {}), *held, *free]
    web = space.controller("StatefulSet", "web", pods=template(big), spec={"replicas": len(pods)})
    for number, (spec, annotations) in enumerate(pods):
        kept = {} if number else {f"{autoscaler}scale-down-disabled": "true"}
        add_node(api, f"n{number}", annotations=kept)
        there = spec | {"nodeName": f"n{number}"}
        space.pod(f"web-{number}", web, big, spec=there, annotations=annotations)
        space.uses(f"web-{number}", 0.05, 100)
    url = prometheus_with(space.series).url
    found = trimtab.recommend(kubeconfig=api.kubeconfig, prometheus=url, **WINDOW).savings.nodes
    assert (found.current, found.freed) == (len(pods), len(free))


def test_a_quota_keeps_room_for_the_replicas_that_an_hpa_asks_for(api_server, prometheus_with):
    space, small = Space(api_server), container(memory="512Mi")
    web = space.controller("StatefulSet", "web", pods=template(small), spec={"replicas": 2})
    for number in range(2):
        space.pod(f"web-{number}", web, small)
        space.uses(f"web-{number}", 0.9, 3072)
    target = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web"}
    spec, status = {"scaleTargetRef": target, "maxReplicas": 12}, {"desiredReplicas": 6}
    space.add("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec, status=status)
    space.add("v1", "ResourceQuota", "budget", {"hard": {"requests.memory": "6Gi"}})
    (row,) = space.recommend(prometheus_with(space.series).url).containers
    assert row.recommended.requests.memory == 2**30


def test_a_pods_rules_of_placement_are_read(api_server):
    space = Space(api_server)
    gpu = {"limits": {"example.com/gpu": "2"}}
    app = container(ports=[{"containerPort": 1, "hostPort": 80}, {"containerPort": 2}])
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
    terms = [term, term | {"namespaceSelector": {}}, {"topologyKey": term["topologyKey"]}]
    spec = {
        "initContainers": [container("warm", resources=gpu)],
        "affinity": {"podAntiAffinity": {REQUIRED: terms}},
    }
    labels = {"a": "b", "apps.kubernetes.io/pod-index": "0"}
    space.pod("picky", None, app, container("gpu", resources=gpu), spec=spec, labels=labels)
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}
    spec = {
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [named]}}},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    }
    space.pod("tied", spec=spec)

    picky, tied = (each.pods[0] for each in space.workloads().values())
    selector = (Requirement("a", "In", ("b",)),)
    assert picky.spec.anti_affinity == (PodTerm(selector), PodTerm(selector, None))
    assert picky.spec.other_requests == (("example.com/gpu", 2),)
    assert (picky.spec.host_ports, picky.metadata.labels) == (("80/TCP",), {"a": "b"})
    assert (picky.spec.names_its_node, picky.spec.has_other_rules) == (False, False)
    assert (tied.spec.names_its_node, tied.spec.has_other_rules) == (True, True)


def test_a_rollout_surges_only_if_no_old_pod_may_go_first(api_server):
    space = Space(api_server)
    cases = {
        "three": (3, {}, True),
        "four": (4, {}, False),
        "none": (9, {"rollingUpdate": {"maxUnavailable": 0}}, True),
        "one": (1, {"rollingUpdate": {"maxUnavailable": 1}}, False),
        "tenth": (9, {"rollingUpdate": {"maxUnavailable": "10%"}}, True),
        "no-surge": (2, {"rollingUpdate": {"maxSurge": 0}}, False),
        "recreate": (1, {"type": "Recreate"}, False),
    }
    for name, (replicas, strategy, _) in cases.items():
        space.controller("Deployment", name, spec={"replicas": replicas, "strategy": strategy})
    space.controller("DaemonSet", "plain")
    surge = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    space.controller("DaemonSet", "eager", spec=surge)
    expected = {name: case[2] for name, case in cases.items()} | {"plain": False, "eager": True}
    assert {each.name: each.surges for each in space.workloads().values()} == expected
