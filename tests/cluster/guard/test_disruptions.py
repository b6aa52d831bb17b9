"""What the guard checks before it stops a pod, on a real API server with no controllers."""

import pytest
from msgspec.structs import replace

from tests.cluster.guard.cluster import (
    READY,
    evict,
    outcomes,
    ref,
    resize,
    rollout,
    template,
    url,
)
from tests.cluster.guard.test_limits import documented_rules
from tests.cluster.snapshot.objects import ARGO, install_crd, reference
from trimtab.cluster.guard.logic.pdbs import down_at_once
from trimtab.cluster.guard.model import Caps

pytestmark = pytest.mark.lab

AUTOSCALER = "cluster-autoscaler.kubernetes.io"


class Cluster:
    """Builds nodes that only this test's pods can use, and workloads whose pods run on them."""

    def __init__(self, space):
        self.space, self.nodes = space, []

    def node(self, cpu="2", labels=None, annotations=None, **spec):
        name = f"{self.space.name}-{len(self.nodes)}"
        labels = {"pool": self.space.name, "kubernetes.io/hostname": name, **(labels or {})}
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        status = {"allocatable": {"cpu": cpu, "memory": "8Gi", "pods": "9"}}
        status["capacity"] = status["allocatable"]
        self.space.api.create(
            {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
        )
        self.space.api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None, **spec}})
        self.nodes.append(name)
        return name

    def workload(self, *nodes, kind="StatefulSet", name="db", pod_spec=None, **spec):
        """Returns the workload, and a ready pod of one core on each of the nodes."""
        parts = template(name)
        parts["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "0"}}
        parts["spec"] |= {"nodeSelector": {"pool": self.space.name}, **(pod_spec or {})}
        if kind != "Job":
            spec |= {"selector": {"matchLabels": {"app": name}}, "replicas": len(nodes)}
        version = "batch/v1" if kind == "Job" else "apps/v1"
        owner = self.space.create(version, kind, name, spec={"template": parts, **spec})
        metadata = {"labels": owner["spec"]["template"]["metadata"]["labels"]}
        metadata["ownerReferences"] = [reference(owner)]
        return owner, *(
            self.space.create(
                "v1",
                "Pod",
                f"{name}-{number}",
                metadata,
                spec=parts["spec"] | {"nodeName": node},
                status=READY,
            )
            for number, node in enumerate(nodes)
        )

    def quota(self, name, key, hard, used):
        status = {"hard": {key: hard}, "used": {key: used}}
        self.space.create("v1", "ResourceQuota", name, spec={"hard": {key: hard}}, status=status)

    def settled(self, step, outcome):
        """Previews a step until it has this outcome, since admission reads from a cache."""
        results = (self.space.preview(step)[0] for _ in range(50))
        return next(each for each in results if each.outcome == outcome)


@pytest.fixture
def cluster(space):
    made = Cluster(space)
    yield made
    for name in made.nodes:
        space.api.send("DELETE", f"/api/v1/nodes/{name}")


def eviction(pod, workload, *allowed, impact="restart"):
    return replace(evict(pod, workload, impact), allowed_losses=allowed)


@pytest.mark.parametrize("impact", ["restart", "emergency"])
def test_a_bare_pod_or_an_empty_dir_is_lost_only_with_the_users_say(space, cluster, impact):
    node, bare = cluster.node("4"), space.pod("bare")
    volumes = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
    db, pod, _ = cluster.workload(node, node, pod_spec=volumes)
    results = space.results(eviction(bare, bare, impact=impact), eviction(pod, db, impact=impact))
    assert outcomes(results) == ["data-loss"] * 2
    assert "no controller" in results[0].message and "emptyDir scratch" in results[1].message
    allowed = eviction(bare, bare, "bare-pod"), eviction(pod, db, "empty-dir")
    assert outcomes(space.preview(*allowed)) == ["ready"] * 2
    space.annotate(pod, f"{AUTOSCALER}/safe-to-evict-local-volumes", "scratch")
    assert space.apply(eviction(pod, db, impact=impact)) == ["done"]


def test_a_pod_without_a_node_has_nothing_to_lose(space, cluster):
    db, pod = cluster.workload("", pod_spec={"volumes": [{"name": "scratch", "emptyDir": {}}]})
    assert space.apply(eviction(pod, db)) == ["done"]


def test_no_routine_eviction_takes_the_last_ready_pod(space, cluster):
    node = cluster.node("4")
    db, first, second = cluster.workload(node, node)
    space.pod("stranger", app="db")
    steps = eviction(first, db), eviction(second, db)
    assert space.apply(*steps, cool_down=0) == ["done", "last-replica"]
    for step in (eviction(second, db, "last-replica"), eviction(second, db, impact="emergency")):
        assert outcomes(space.preview(step, cool_down=0)) == ["ready"]
    looping = space.with_guard(lambda guard: guard.adjust(steps[1:], "crash-loop"))
    assert outcomes(looping) == ["done"]
    job, pod = cluster.workload(node, kind="Job", name="etl", pod_spec={"restartPolicy": "Never"})
    assert space.apply(eviction(pod, job)) == ["done"]


def test_no_pod_is_stopped_whose_replacement_pod_security_would_refuse(space, cluster):
    node = cluster.node("4")
    db, pod, _ = cluster.workload(node, node)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    space.api.patch(f"/api/v1/namespaces/{space.name}", {"metadata": {"labels": labels}})
    for step in (eviction(pod, db), rollout(db)):
        assert "violates PodSecurity" in cluster.settled(step, "not-admitted").message
    assert space.apply(eviction(pod, db)) == ["not-admitted"]
    assert space.apply(eviction(pod, db, impact="emergency")) == ["done"]


@pytest.mark.parametrize(("key", "less"), [("requests.cpu", "1500m"), ("pods", "1")])
def test_a_full_quota_admits_a_replacement_and_an_exceeded_one_does_not(space, cluster, key, less):
    node = cluster.node("4")
    db, pod, _ = cluster.workload(node, node)
    cluster.quota("a-full", "cpu", "2", "2")
    assert "a-full" in cluster.settled(rollout(db, new="1100m"), "not-admitted").message
    assert outcomes(space.preview(eviction(pod, db))) == ["ready"]
    cluster.quota("b-exceeded", key, less, "2")
    [result] = space.results(eviction(pod, db))
    assert result.outcome == "not-admitted" and "b-exceeded" in result.message


@pytest.mark.parametrize(
    "spec", [{"kind": "StatefulSet"}, {"kind": "Deployment", "strategy": {"type": "Recreate"}}]
)
def test_the_last_replica_is_not_stopped_for_a_size_that_fits_nowhere(space, cluster, spec):
    node = cluster.node("3")
    db, _ = cluster.workload(node, **spec)
    cluster.workload(node, name="neighbour")
    cluster.node("8", unschedulable=True)
    cluster.node("8", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    assert outcomes(space.preview(rollout(db, new="2"))) == ["ready"]  # in the room that it frees
    [result] = space.results(rollout(db, new="2100m"))
    assert result.outcome == "no-room" and "2100m" in result.message
    cluster.node("3")
    assert space.apply(rollout(db, new="2100m")) == ["done"]


def test_a_size_need_not_fit_now_if_a_replica_stays_or_a_node_is_made_for_it(space, cluster):
    node, made = cluster.node("3"), cluster.node(labels={"karpenter.sh/nodepool": "default"})
    surging, _ = cluster.workload(node, kind="Deployment", name="web")
    pair, *_ = cluster.workload(node, node, name="pair")
    lone, _ = cluster.workload(made)
    assert space.apply(*(rollout(each, new="9") for each in (surging, pair, lone))) == ["done"] * 3


def test_room_counts_only_where_the_pods_volume_and_anti_affinity_allow(space, cluster):
    node, spare = cluster.node(labels={"karpenter.sh/nodepool": "default"}), cluster.node("8")
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    volume |= {"local": {"path": "/data"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    metadata = {"name": space.name}
    space.api.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume}
    )
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    space.create("v1", "PersistentVolumeClaim", "data", spec=claim | {"volumeName": space.name})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    db, _ = cluster.workload(node, pod_spec={"volumes": volumes})
    term = {"topologyKey": here["key"], "labelSelector": {"matchLabels": {"app": "rival"}}}
    away = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    shy, _ = cluster.workload(cluster.node(), name="shy", pod_spec={"affinity": away})
    cluster.workload(spare, name="rival")
    assert space.apply(rollout(db, new="3"), rollout(shy, new="3")) == ["no-room"] * 2


def test_a_pod_is_not_stopped_if_the_pod_that_it_must_run_beside_is_gone(space, cluster):
    node = cluster.node("4")
    term = {"topologyKey": "pool", "labelSelector": {"matchLabels": {"app": "cache"}}}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    db, _ = cluster.workload(node, pod_spec={"affinity": near})
    assert outcomes(space.preview(rollout(db))) == ["no-room"]
    cluster.workload(cluster.node(), name="cache")
    assert outcomes(space.preview(rollout(db))) == ["ready"]


def test_a_pod_on_a_cordoned_node_is_evicted_only_if_another_has_room(space, cluster):
    node = cluster.node(unschedulable=True)
    db, pod, _ = cluster.workload(node, node)
    assert space.apply(eviction(pod, db)) == ["no-room"]
    cluster.node("1")
    assert space.apply(eviction(pod, db)) == ["done"]


def test_a_pod_that_is_being_resized_down_still_holds_its_room(space, cluster):
    node = cluster.node()
    db, _ = cluster.workload(node)
    neighbour = space.pod("neighbour", node=node)
    assert space.apply(resize(neighbour, neighbour)) == ["done"]
    assert space.apply(rollout(db, new="1500m")) == ["no-room"]
    given = {"name": "app", "resources": {"requests": {"cpu": "250m"}}}
    space.api.patch(f"{url(neighbour)}/status", {"status": {"containerStatuses": [given]}})
    assert space.apply(rollout(db, new="1500m")) == ["done"]


def test_a_nodes_do_not_disrupt_stops_routine_evictions(space, cluster):
    node = cluster.node(annotations={"karpenter.sh/do-not-disrupt": "true"})
    db, pod, _ = cluster.workload(node, node)
    [result] = space.results(eviction(pod, db))
    assert result.outcome == "do-not-disrupt" and f"Node {node}" in result.message
    assert space.apply(eviction(pod, db, impact="emergency")) == ["done"]


def rights(*without):
    verbs = ["get", "list", "create", "patch", "update"]
    resources = ["statefulsets", "pods", "pods/eviction", "namespaces", "configmaps", "events"]
    return [
        {
            "apiGroups": ["apps", "", "policy"],
            "resources": [resource],
            "verbs": [verb for verb in verbs if f"{verb} {resource}" not in without],
        }
        for resource in (*resources, "poddisruptionbudgets")
    ]


@pytest.mark.parametrize(
    ("lacks", "new", "named"),
    [
        ("get namespaces", "250m", 'get resource "namespaces"'),
        ("create pods", "250m", 'create resource "pods"'),
        ("", "2", 'get resource "nodes"'),
    ],
)
def test_what_cannot_be_checked_is_refused(space, cluster, tmp_path, lacks, new, named):
    db, _ = cluster.workload(cluster.node())
    [result] = space.results(rollout(db, new=new), via=space.user(rights(lacks), tmp_path))
    assert result.outcome == "forbidden" and named in result.message
    assert "could not be checked" in result.message


def test_a_tenant_reads_their_own_namespace_and_may_shrink_a_lone_pod(space, cluster, tmp_path):
    db, _ = cluster.workload(cluster.node())
    tenant = space.user(rights(), tmp_path)
    space.annotate(space.itself, "trimtab.dev/opt-out", "true")
    assert space.apply(rollout(db), via=tenant) == ["opted-out"]
    space.annotate(space.itself, "trimtab.dev/opt-out", "false")
    assert space.apply(rollout(db), via=tenant) == ["done"]


@pytest.mark.parametrize(
    "spec", [{"kind": "StatefulSet"}, {"kind": "Deployment", "strategy": {"type": "Recreate"}}]
)
def test_a_tenant_may_undo_shrinking_a_lone_pod_and_is_warned(space, cluster, run, tmp_path, spec):
    db, pod = cluster.workload(cluster.node(), **spec)
    tenant = space.user(documented_rules()[0], tmp_path)
    assert space.apply(rollout(db), via=tenant) == ["done"]
    assert space.apply(resize(pod, pod)) == ["done"]  # stands in for the smaller replacement
    done = run("undo", "--yes", "-n", space.name, "--kubeconfig", tenant)
    assert (done.status, space.cpu(db)) == (0, "1")
    assert "may stay Pending" in " ".join(done.out.split())


@pytest.mark.parametrize(
    ("strategy", "down"),
    [
        ({"canary": {}}, 5),
        ({"canary": {"maxUnavailable": 2}}, 2),
        ({"canary": {"maxUnavailable": 0}}, 0),
        ({"canary": {"maxUnavailable": "1%", "maxSurge": 0}}, 1),
        ({"canary": {"trafficRouting": {"nginx": {}}}}, 0),
        ({"blueGreen": {"activeService": "web"}}, 0),
    ],
)
def test_an_argo_rollout_is_counted_by_its_own_strategy(space, strategy, down):
    install_crd(space.api, ARGO, "Rollout")
    spec = {"replicas": 20, "strategy": strategy, "template": template("web")}
    space.pdb(allowed=0)
    [result] = space.results(rollout(space.create(ARGO, "Rollout", "web", spec=spec)))
    assert f"takes {down} down" in result.message if down else result.outcome == "done"


@pytest.mark.parametrize(
    ("kind", "spec", "down"),
    [
        ("DeploymentConfig", {"strategy": {"type": "Rolling"}}, 5),
        ("DeploymentConfig", {"strategy": {"rollingParams": {"maxUnavailable": 0}}}, 0),
        ("CloneSet", {}, 5),
        ("CloneSet", {"updateStrategy": {"type": "ReCreate", "maxSurge": 1}}, 4),
        ("CloneSet", {"updateStrategy": {"maxUnavailable": 8}}, 8),
    ],
)
def test_openshifts_and_openkruises_rollouts_are_counted_by_their_own_strategies(kind, spec, down):
    assert down_at_once({"kind": kind, "spec": {"replicas": 22, **spec}}) == down


def test_a_pause_lets_a_run_be_undone_or_rolled_back(space, cluster):
    web = space.deployment()
    db, pod = cluster.workload(cluster.node())
    assert space.apply(rollout(web)) == ["done"]

    async def work(guard):
        run = await guard.begin()
        await guard.carry_out(run, [rollout(db)])
        space.create("v1", "ConfigMap", "trimtab-pause")
        space.api.patch(f"{url(pod)}/status", {"status": {"conditions": None}})
        undone = await guard.roll_back(run, ref(db))
        stuck = eviction(pod, db, impact="emergency")
        return [*undone, await guard.evict_for_rollback(run, stuck)]

    assert outcomes(space.with_guard(work)) == ["done", "done"]
    runs = space.with_guard(lambda guard: guard.runs([space.name]))
    [which] = (at for at, run in enumerate(runs) if run.records[0].step.target == ref(web))
    assert space.undo(which) == ["done"]
    assert (space.cpu(web), space.cpu(db)) == ("1", "1")
    assert space.apply(rollout(web)) == ["paused"]
    space.api.send("DELETE", f"/api/v1/namespaces/{space.name}/configmaps/trimtab-pause")


@pytest.mark.parametrize(
    ("phase", "container", "outcome"),
    [
        ("Running", {"state": {"running": {}}}, "data-loss"),
        ("Pending", {"state": {"running": {}}}, "data-loss"),
        ("Pending", {"lastState": {"terminated": {"exitCode": 137}}}, "data-loss"),
        ("Pending", {"state": {"waiting": {"reason": "ContainerCreating"}}}, "done"),
    ],
)
def test_a_rollback_evicts_a_pod_with_an_empty_dir_only_if_it_never_started(
    space, cluster, phase, container, outcome
):
    volumes = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
    db, pod = cluster.workload(cluster.node(), pod_spec=volumes)
    status = {
        "phase": phase,
        "conditions": None,
        "containerStatuses": [{"name": "app", **container}],
    }
    space.api.patch(f"{url(pod)}/status", {"status": status})

    async def work(guard):
        stuck = eviction(pod, db, impact="emergency")
        return await guard.evict_for_rollback(await guard.begin(), stuck)

    assert space.with_guard(work).outcome == outcome


def test_automation_gives_cpu_back_despite_a_pause_an_opt_out_and_the_caps(space):
    web, pod = space.deployment(), space.pod("a")
    space.create("v1", "ConfigMap", "trimtab-pause")
    for item in (space.itself, web, pod):
        space.annotate(item, "trimtab.dev/opt-out", "true")

    def adjust(urgency):
        steps, caps = [resize(pod, web, new="2")], {"resize": Caps(0, 0, 0)}
        return outcomes(space.with_guard(lambda guard: guard.adjust(steps, urgency), caps=caps))

    assert [adjust(each) for each in ("routine", "harm")] == [["paused"]] * 2
    assert (adjust("give-back"), space.cpu(pod)) == (["done"], "2")
    assert space.stored("ledger", "entries") == []
    space.api.send("DELETE", f"/api/v1/namespaces/{space.name}/configmaps/trimtab-pause")
