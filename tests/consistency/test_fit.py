"""The size cap, savings, `rebalance` and automation must agree on where a pod fits.

Each case starts from the API's JSON, so that the features' readers are compared as well.
"""

import msgspec
import pytest
from msgspec.structs import replace

from tests.features.recommend.logic.clusters import row_of, running, scan, uses
from tests.operator.automation.world import World
from tests.support.builders import codes, quota, resources
from trimtab.base.resources import GI
from trimtab.features.apply.logic.desired import DesiredSizes, Skip, WorkloadName
from trimtab.features.apply.logic.rollouts import TemplatePlanner
from trimtab.features.apply.model.status import OtherControllers
from trimtab.features.rebalance.logic.scheduler import Scheduler
from trimtab.features.rebalance.model import EvictionCandidate
from trimtab.features.rebalance.readers.related import RelatedObjects
from trimtab.features.rebalance.readers.traits import traits_of
from trimtab.features.recommend.logic.bounds.caps import NodeSizes, QuotaLedger
from trimtab.features.recommend.logic.bounds.node_capacity import can_move
from trimtab.features.recommend.logic.savings.occupancy import BEFORE, Occupancy, placement_of
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.wire import controllers, convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Requirement, Workload
from trimtab.operator.automation.logic.free_capacity import FreeCapacity
from trimtab.operator.webhook.logic.sizes import QuotaHeadroom

GPU = "example.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, labels=None, taints=(), **allocatable):
    status = {"allocatable": {"cpu": "8", "memory": "64Gi", "pods": "110"} | allocatable}
    body = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": list(taints)}}
    return convert.node(api.from_json(body | {"status": status}, api.Node))


def container(name="app", limits=None, **requests):
    return {"name": name, "resources": {"requests": requests, "limits": limits}}


def sidecar(**fields):
    return container("proxy") | {"restartPolicy": "Always"} | fields


def manifest(spec, kind="ReplicaSet", annotations=None):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "web", "controller": True}
    metadata = {"name": "web-0", "ownerReferences": [owner], "annotations": annotations}
    return {"metadata": metadata, "spec": {"containers": [container(cpu="1", memory="1Gi")]} | spec}


def as_scanned(spec, **more):
    return convert.pod(msgspec.convert(manifest(spec, **more), api.Pod))


def as_rebalanced(spec, **more):
    item = msgspec.convert(manifest(spec, **more), api.Pod)
    pod = convert.pod(item)
    return EvictionCandidate(pod, traits_of(pod, item, RelatedObjects(None)))


def workload(spec):
    """A Deployment whose one pod is pending."""
    pod = as_scanned(spec)
    return Workload(namespace="shop", kind="Deployment", name="web", spec=pod.spec, pods=(pod,))


def size_cap_accepts(spec, candidate):
    web = workload(spec)
    return bool(list(NodeSizes(Snapshot((), (candidate,))).caps(web, web.spec, web.spec)))


def packer_accepts(spec, candidate):
    snapshot = Snapshot((Namespace("shop", (workload(spec),)),), (candidate,))
    return bool(Occupancy(placement_of(snapshot), {}).batches(BEFORE))


def rebalance_accepts(spec, candidate):
    pod = as_rebalanced(spec | {"nodeName": "full"})
    return 1 in Scheduler([node("full", pods="0"), candidate], [pod], False).forecast(0).nodes


def automation_accepts(spec, candidate):
    return FreeCapacity(Snapshot((), (candidate,))).fit(as_scanned(spec).spec)


def affinity(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def named(operator, name):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}


def labelled(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


NODES = [
    node("plain"),
    node("ssd", {"disk": "ssd", "generation": "5"}),
    node("gpu1", **{GPU: "1"}),
    node("gpu4", **{GPU: "4", "hugepages-2Mi": "1Gi"}),
    node("spot", taints=[{"key": "spot", "value": "yes", "effect": "NoExecute"}]),
    node("shy", taints=[{"key": "shy", "effect": "PreferNoSchedule"}]),
]
ODD_PODS = {
    "plain": ({}, "plain ssd gpu1 gpu4 shy"),
    "selector": ({"nodeSelector": {"disk": "ssd"}}, "ssd"),
    "greater than": (affinity(labelled("generation", "Gt", "4")), "ssd"),
    "toleration": ({"tolerations": [{"operator": "Exists"}]}, "plain ssd gpu1 gpu4 spot shy"),
    "gpu": ({"containers": [container(**{GPU: "1"})]}, "gpu1 gpu4"),
    "two gpus": ({"containers": [container(**{GPU: "2"})]}, "gpu4"),
    "gpu as a limit alone": ({"containers": [container(limits={GPU: "1"})]}, "gpu1 gpu4"),
    "huge pages in an init container": (
        {"initContainers": [container("warm", **{"hugepages-2Mi": "2Mi"})]},
        "gpu4",
    ),
    "pinned": (affinity(named("In", "ssd")), "ssd"),
    "kept off one node": (affinity(named("NotIn", "ssd")), "plain gpu1 gpu4 shy"),
    "name or label": (affinity(named("In", "gpu1"), labelled("disk", "Exists")), "ssd gpu1"),
    "name and label": (affinity(named("In", "gpu1") | labelled("disk", "Exists")), ""),
    "empty term": (affinity({}, labelled("disk", "Exists")), "ssd"),
}


@pytest.mark.parametrize(
    "accepts", [size_cap_accepts, packer_accepts, rebalance_accepts, automation_accepts]
)
@pytest.mark.parametrize("case", ODD_PODS)
def test_every_feature_accepts_the_same_nodes(case, accepts):
    spec, expected = ODD_PODS[case]
    if (case, accepts) == ("pinned", packer_accepts):
        expected = ""  # It leaves a pinned pod where it is.
    assert [each.name for each in NODES if accepts(spec, each)] == expected.split()


@pytest.mark.parametrize("accepts", [packer_accepts, rebalance_accepts, automation_accepts])
@pytest.mark.parametrize(
    ("spec", "resource", "enough", "too_little"),
    [
        ({"initContainers": [sidecar(**container("proxy", cpu="500m"))]}, "cpu", "1500m", "1499m"),
        (
            {"initContainers": [sidecar(**container("proxy", cpu="1")), container("i", cpu="2")]},
            "cpu",
            "3",
            "2999m",
        ),
        ({"overhead": {"memory": "1Gi"}}, "memory", "2Gi", "2047Mi"),
        ({"resources": {"requests": {"cpu": "4"}}}, "cpu", "4", "3999m"),
        ({"overhead": {"ephemeral-storage": "1Gi"}}, "ephemeral-storage", "1Gi", "1023Mi"),
        ({"resources": {"requests": {"hugepages-2Mi": "4Mi"}}}, "hugepages-2Mi", "4Mi", "2Mi"),
    ],
)
def test_every_feature_counts_the_same_request(spec, resource, enough, too_little, accepts):
    assert accepts(spec, node("n", **{resource: enough}))
    assert not accepts(spec, node("n", **{resource: too_little}))


@pytest.mark.parametrize("taints", [[], [{"key": GPU, "effect": "NoSchedule"}]])
def test_a_gpu_pod_is_advised_no_more_than_its_gpu_node_has(taints):
    """The template has only a limit. Admission adds the request and the toleration to the pod."""
    template = as_scanned({"containers": [container(limits={GPU: "1"})]}).spec
    web = running("1 8Gi", 1, pod={"other_requests": template.other_requests})
    tolerations = as_scanned({"tolerations": [{"key": GPU, "operator": "Exists"}]}).spec.tolerations
    pod = replace(web.pods[0], spec=replace(web.spec, tolerations=tolerations))
    cluster = [node("n0", taints=taints, memory="16Gi", **{GPU: "1"}), node("large")]
    row = row_of(scan(cluster, [replace(web, pods=(pod,))], {"web": [uses("1 17Gi")]}), "web")
    assert row.recommended.requests.memory == 16 * GI
    assert "node-size" in codes(row)


def memory_cap(nodes, template, pod):
    web = replace(workload(template), pods=(replace(as_scanned(pod), node=nodes[0].name),))
    caps = NodeSizes(Snapshot((), tuple(nodes))).caps(web, web.spec, web.spec)
    return next((cap.amount for cap in caps if cap.resource == "memory"), None)


@pytest.mark.parametrize("listed", [{}, {GPU: "0"}, {GPU: "1"}])
def test_the_node_that_runs_a_gpu_pod_caps_it_while_its_gpus_are_not_listed(listed):
    spec = {"containers": [container(limits={GPU: "2"})]}
    assert memory_cap([node("gpu", memory="16Gi", **listed), node("large")], spec, spec) == 16 * GI


def test_an_old_pod_without_a_gpu_says_nothing_of_a_gpu_pool_that_has_no_nodes():
    assert memory_cap([node("plain")], {"containers": [container(limits={GPU: "1"})]}, {}) is None


def test_a_toleration_that_the_template_has_lost_does_not_raise_the_cap():
    nodes = [node("big", taints=[{"key": "big", "effect": "NoSchedule"}]), node("n", memory="16Gi")]
    old = {"tolerations": [{"key": "big", "operator": "Exists"}]}
    assert memory_cap(nodes, {}, old) == 16 * GI


@pytest.mark.parametrize("taints", [[], [{"key": "dedicated", "effect": "NoSchedule"}]])
def test_a_template_that_sets_node_name_is_pinned_to_that_node(taints):
    body = {"spec": {"template": manifest({"nodeName": "small"})}}
    web = controllers.of_controller("Deployment", msgspec.convert(body, controllers.Controller))
    sizes = NodeSizes(Snapshot((), (node("small", taints=taints, memory="2Gi"), node("large"))))
    assert [cap.amount for cap in sizes.caps(web, web.spec, web.spec)] == [8, 2 * GI]
    assert not can_move(web, as_scanned({"nodeName": "small"}))


def test_a_daemon_sets_pods_share_one_spec_though_each_names_its_node():
    one, other = (as_scanned(affinity(named("In", name)), kind="DaemonSet") for name in "ab")
    assert one.spec is other.spec


def test_replicas_share_their_spec_and_metadata_and_other_pods_do_not():
    def replica(token, node="a", **more):
        volumes = [{"name": f"kube-api-access-{token}", "projected": {}}]
        return as_scanned({"nodeName": node, "volumes": volumes}, **more)

    one, other = replica("bcdfg"), replica("hjklm", "b", annotations={"cni.example.com/ip": "1"})
    assert one.spec is other.spec and one.metadata is other.metadata
    assert (one.node, other.node) == ("a", "b")
    assert replica(
        "bcdfg", annotations={"karpenter.sh/do-not-disrupt": "true"}
    ).metadata.blocks_drain
    assert not one.metadata.blocks_drain


@pytest.mark.parametrize(
    ("spec", "ports"),
    [
        ({"initContainers": [sidecar(ports=[{"hostPort": 80}])]}, [80]),
        ({"initContainers": [container("init") | {"ports": [{"hostPort": 80}]}]}, []),
        ({"initContainers": [sidecar(ports=[{"containerPort": 80}])]}, []),
        ({"initContainers": [sidecar(ports=[{"containerPort": 80}])], "hostNetwork": True}, [80]),
    ],
)
def test_host_ports_are_those_of_the_containers_that_keep_running(spec, ports):
    assert as_scanned(spec).spec.host_ports == tuple(f"{port}/TCP" for port in ports)


@pytest.mark.parametrize(
    ("annotations", "static"),
    [
        ({"kubernetes.io/config.mirror": "hash"}, True),
        ({"kubernetes.io/config.source": "file"}, True),
        ({"kubernetes.io/config.source": "api"}, False),
    ],
)
def test_a_static_pod_is_one_for_every_feature(annotations, static):
    assert as_scanned({}, annotations=annotations).static == static
    assert as_rebalanced({}, annotations=annotations).traits.stays_with_node == static


@pytest.mark.parametrize(
    ("rules", "covered"),
    [
        ({}, False),
        ({"podAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}, False),
        ({"podAffinity": {REQUIRED: [{"namespaces": ["shop"]}]}}, True),
        ({"podAntiAffinity": {PREFERRED: [{"podAffinityTerm": {"namespaceSelector": {}}}]}}, True),
    ],
)
def test_a_cross_namespace_quota_counts_the_same_pods_in_advice_and_the_webhook(rules, covered):
    scoped = quota("1 -", scopes=[Requirement("CrossNamespacePodAffinity", "Exists")])
    before, after = (
        as_scanned({"affinity": rules, "containers": [container(cpu=cpu)]}).spec for cpu in "12"
    )
    assert quota_covers(scoped, before) == covered
    assert QuotaHeadroom([scoped]).allows(before, after) != covered


def test_apply_takes_the_default_priority_class_from_the_newest_pod_as_advice_does():
    world = World("1 1Gi", replicas=2)
    world.pod_fields = {"containers": [container(cpu="1", memory="1Gi")]}
    web = world.template
    old, new = web.pods
    new = replace(new, created=old.created + 1, spec=replace(new.spec, priority_class="usual"))
    web = replace(web, pods=(old, new))
    scoped = quota("2 -", scopes=[Requirement("PriorityClass", "In", ("usual",))])
    space = Namespace("shop", (web,), quotas=(scoped,))
    planner = TemplatePlanner(
        space, OtherControllers(), NodeSizes(Snapshot(())), QuotaLedger(space), None
    )
    desired = DesiredSizes(WorkloadName("shop", web.key), {})
    with pytest.raises(Skip, match="ResourceQuota"):
        planner.plan(desired, web, world.live_workload(), {"app": resources("9 1Gi")})
