"""Has a real API server call the real webhook, with the chart's RBAC and without a leader."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.operator.webhook.support import (
    NAMESPACE,
    NEW_POD,
    OURS,
    TEMPLATE,
    Team,
    container,
    eventually,
    figures,
    reference,
)
from trimtab.k8s.crds.automation import SIZED_ANNOTATION

pytestmark = pytest.mark.lab

ONLY_CPU = NEW_POD | {"requests": {"cpu": "100m", "memory": "256Mi"}}
ONLY_MEMORY = NEW_POD | {"requests": {"cpu": "500m", "memory": "512Mi"}}


def noted(pod):
    return json.loads(pod["metadata"]["annotations"][SIZED_ANNOTATION])


def hpa(team, workload, resource="cpu", target=None):
    scaled = {key: reference(workload)[key] for key in ("apiVersion", "kind", "name")}
    target = target or {"type": "Utilization", "averageUtilization": 70}
    metrics = [{"type": "Resource", "resource": {"name": resource, "target": target}}]
    spec = {"scaleTargetRef": scaled, "maxReplicas": 5, "metrics": metrics}
    team.create("autoscaling/v2", "HorizontalPodAutoscaler", resource, spec=spec)


def test_a_deployments_pod_is_sized_at_creation_and_keeps_all_else(env, team):
    disk = {"requests": TEMPLATE["requests"] | {"ephemeral-storage": "1Gi"}}
    spec = {
        "initContainers": [container("migrate"), container("proxy", restartPolicy="Always")],
        "containers": [container("unlisted"), container("app", TEMPLATE | disk)],
    }
    deployment = team.controller("Deployment", "api", spec)
    team.automate(deployment, figures("migrate", new_pod=TEMPLATE), figures("proxy"), figures())
    replica_set = team.controller("ReplicaSet", "api-5d8f7", spec, deployment)
    eventually(lambda: "annotations" in team.pod(replica_set)["metadata"])
    counted = env.webhook.metric("admissions_total")

    expected = team.pod(replica_set, owned=False)["spec"]
    assert env.webhook.metric("admissions_total") == counted  # a dry run leaves no trace
    pod = team.pod(replica_set, dry_run=False, annotations={"team": "shop"})

    expected["initContainers"][1]["resources"] = NEW_POD
    expected["containers"][1]["resources"]["requests"] |= NEW_POD["requests"]
    assert pod["spec"] == expected
    originals = {"proxy": {"original": TEMPLATE}, "app": {"original": TEMPLATE | disk}}
    assert noted(pod) == {"version": 1, "containers": originals}
    assert pod["metadata"]["annotations"]["team"] == "shop"
    assert env.webhook.metric("admissions_total") == counted + 1
    eventually(lambda: env.webhook.logged()[-1].get("workload"), "Deployment/api")


def test_pods_are_traced_by_uid_and_never_by_name(env, team):
    deployment = team.automate(team.controller("Deployment", "api"))
    other = team.controller("Deployment", "other")
    namesake = team.controller("ReplicaSet", "api-77777", owner=other)
    orphan = team.controller("ReplicaSet", "api-88888")
    own = team.controller("ReplicaSet", "unlike", owner=deployment)
    eventually(lambda: team.size(own), NEW_POD)

    assert team.size(namesake, labels={"pod-template-hash": "77777"}) == TEMPLATE
    assert team.size(orphan, labels={"pod-template-hash": "88888"}) == TEMPLATE
    assert team.size(own, owned=False) == TEMPLATE
    assert team.size(own | {"metadata": own["metadata"] | {"uid": "older"}}) == TEMPLATE

    env.send("DELETE", team.path("apis/apps/v1", "deployments", "api"))
    successor = team.controller("Deployment", "api")
    again = team.controller("ReplicaSet", "api-99999", owner=successor)
    team.sized_workload("Deployment", "sentinel"), team.sized_workload("ReplicaSet", "last")
    assert (team.size(again), team.size(own)) == (TEMPLATE, TEMPLATE)


def test_an_opt_out_on_a_replica_set_counts_unless_it_is_a_copy(env, team):
    deployment = team.sized_workload("Deployment", "api")
    replica_set = team.controller("ReplicaSet", "api-1", owner=deployment)
    path, opt_out = team.path("apis/apps/v1", "replicasets", "api-1"), "trimtab.dev/opt-out"
    eventually(lambda: team.size(replica_set), NEW_POD)
    env.api.patch(path, {"metadata": {"annotations": {opt_out: "true"}}})
    eventually(lambda: team.size(replica_set), TEMPLATE)
    copied = {opt_out: "yes", "deployment.kubernetes.io/revision": "1"}
    env.api.patch(path, {"metadata": {"annotations": copied}})
    eventually(lambda: team.size(replica_set), NEW_POD)


def test_a_cron_jobs_pod_is_sized_but_gets_no_cpu_for_its_start(team):
    pods = {"template": {"spec": {"containers": [container()], "restartPolicy": "Never"}}}
    spec = {"schedule": "@daily", "jobTemplate": {"spec": pods}}
    cron = team.automate(
        team.create("batch/v1", "CronJob", "report", spec=spec), figures(startup_cpu=2)
    )
    job = team.create("batch/v1", "Job", "run", {"ownerReferences": [reference(cron)]}, spec=pods)
    eventually(lambda: team.size(job), NEW_POD)


def test_the_first_pod_of_a_replica_set_waits_for_its_watch_event(env, team):
    deployment = team.sized_workload("Deployment", "api")
    results = []
    for attempt in range(20):  # a loaded machine may outlast the wait
        name = f"api-{attempt}"
        unheard_of = team.controller("ReplicaSet", name, owner=deployment, replicas=0)
        path = team.path("apis/apps/v1", "replicasets", name)
        later = threading.Timer(0.05, env.api.patch, [path, {"spec": {"replicas": 1}}])
        later.start()
        results.append(team.size(unheard_of, labels={"pod-template-hash": str(attempt)}))
        later.join()
        if NEW_POD in results:
            break
    assert results[-1] == NEW_POD


def test_start_up_cpu_is_given_only_where_it_can_be_given_back(env, team):
    workload = team.automate(team.controller("DaemonSet", "jvm"), figures(startup_cpu=2))
    eventually(lambda: team.size(workload)["requests"], {"cpu": "2", "memory": "512Mi"})
    assert noted(team.pod(workload))["containers"]["app"]["startupCpu"] == 2

    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    for spec in (
        {"containers": [container(resizePolicy=policy)]},
        {"containers": [container()], "os": {"name": "windows"}},
    ):
        assert team.size(workload, spec=spec) == NEW_POD
    edit(env, team.path(f"apis/{OURS}", "policies", "all"), spec={"mode": "AtCreation"})
    eventually(lambda: team.size(workload), NEW_POD)
    assert noted(team.pod(workload))["containers"]["app"] == {"original": TEMPLATE}


def test_an_hpa_that_is_newer_than_the_status_keeps_its_resource(team):
    workload = team.sized_workload()
    hpa(team, workload, "memory", {"type": "AverageValue", "averageValue": "1Gi"})
    hpa(team, workload)
    eventually(lambda: team.size(workload), ONLY_MEMORY)


def test_a_rollout_answers_to_an_hpa_on_the_deployment_that_holds_its_template(team):
    holder = team.controller("Deployment", "holder", replicas=0)
    spec = {"workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "holder"}}
    rollout = team.automate(team.create("argoproj.io/v1alpha1", "Rollout", "api", spec=spec))
    replica_set = team.controller("ReplicaSet", "api-5d8f7", owner=rollout)
    eventually(lambda: team.size(replica_set), NEW_POD)
    hpa(team, holder, "memory")
    eventually(lambda: team.size(replica_set), ONLY_CPU)


def edit(env, path, **fields):
    """Changes an object, and returns a function that undoes the change."""
    before = env.send("GET", path)

    def put(fields):
        item = env.send("GET", path)
        env.send("PUT", path, item | fields)

    if annotations := fields.pop("annotations", None):
        env.api.patch(path, {"metadata": {"annotations": annotations}})
        return lambda: env.api.patch(path, {"metadata": {"annotations": None}})
    put(fields)
    return lambda: put({key: before[key] for key in fields})


def add(env, root, plural, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    api_version = root.partition("/")[2]
    env.api.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})
    scope = f"/namespaces/{namespace}" if namespace else ""
    return lambda: env.send("DELETE", f"/{root}{scope}/{plural}/{name}")


def test_it_sizes_nothing_while_any_reason_holds(env, team):
    workload, ours = team.sized_workload(), f"apis/{OURS}"
    policy, opt_out = team.path(ours, "policies", "all"), {"trimtab.dev/opt-out": "true"}
    recommendation = team.path(ours, "recommendations", "statefulset-db")
    status = env.send("GET", recommendation)["status"]

    def cluster_policy(**spec):
        return add(env, ours, "clusterpolicies", "ClusterPolicy", "default", spec=spec)

    def pause(name, namespace):
        return add(env, "api/v1", "configmaps", "ConfigMap", name, namespace)

    def vpa(mode):
        spec = {"targetRef": reference(workload), "updatePolicy": {"updateMode": mode}}
        kind = "apis/autoscaling.k8s.io/v1", "verticalpodautoscalers", "VerticalPodAutoscaler"
        return add(env, *kind, mode.lower(), team.name, spec=spec)

    def delete_policy():
        env.send("DELETE", policy)
        return lambda: team.create(OURS, "Policy", "all", spec={"mode": "InPlace"})

    def automation(**fields):
        changed = status | {"automation": status["automation"] | fields}
        return edit(env, recommendation, status=changed)

    vpa("Off"), pause("trimtab-pause", "default"), pause("trimtab-cluster-pause", team.name)
    narrower = {"mode": "Recommend", "workloads": ["sts/db"]}
    reasons = [
        ("policy", delete_policy),
        ("policy", lambda: edit(env, policy, spec={"mode": "Recommend"})),
        ("policy", lambda: edit(env, policy, spec={"mode": "InPlace", "workloads": ["sts/x"]})),
        ("policy", lambda: edit(env, policy, spec={"mode": "InPlace", "cpuRisk": "200%"})),
        ("policy", lambda: edit(env, policy, spec={"mode": "InPlace", "min": {"cpu": "1"}})),
        ("policy", lambda: add(env, ours, "policies", "Policy", "b", team.name, spec=narrower)),
        ("policy", lambda: cluster_policy(guard={"coolDown": "5h"})),
        ("protected-namespace", lambda: cluster_policy(guard={"protect": [team.name]})),
        ("paused", lambda: pause("trimtab-pause", team.name)),
        ("paused", lambda: pause("trimtab-cluster-pause", "kube-system")),
        ("paused", lambda: pause("trimtab-cluster-pause", NAMESPACE)),
        ("opted-out", lambda: edit(env, f"/api/v1/namespaces/{team.name}", annotations=opt_out)),
        (
            "opted-out",
            lambda: edit(env, team.path("apis/apps/v1", "statefulsets", "db"), annotations=opt_out),
        ),
        ("vpa", lambda: vpa("Recreate")),
        ("stands-back", lambda: automation(standsBack={"code": "vpa", "message": "A VPA."})),
        ("not-automated", lambda: automation(version=2)),
    ]
    for code, cause in reasons:
        series = f'admissions_total{{result="{code}"}}'
        counted, undo = env.webhook.metric(series), cause()
        try:
            eventually(lambda: team.size(workload), TEMPLATE)
            assert "annotations" not in team.pod(workload, dry_run=False)["metadata"]
            assert env.webhook.metric(series) == counted + 1, code
        finally:
            undo()
        eventually(lambda: team.size(workload), NEW_POD)
    assert team.size(workload, annotations=opt_out) == TEMPLATE


def test_a_burst_that_just_fits_its_quota_unsized_is_created_whole(env, team):
    team.quota("memory", {"requests.memory": f"{20 * 256}Mi"})
    workload = team.automate(team.controller("StatefulSet", "db", replicas=20))
    eventually(lambda: team.size(workload), ONLY_CPU)
    with ThreadPoolExecutor(4) as threads:
        sizes = list(threads.map(lambda _: team.size(workload, dry_run=False), range(20)))
    assert sizes == [ONLY_CPU] * 20


def report_replicas(team, name, count):
    path = team.path("apis/apps/v1", "statefulsets", name)
    team.api.patch(f"{path}/status", {"status": {"replicas": count}})


def test_an_increase_leaves_the_quota_that_a_neighbours_missing_replicas_need(env, team):
    team.quota("memory", {"requests.memory": "3Gi"})
    workload = team.sized_workload()
    team.controller("StatefulSet", "neighbour", replicas=11)
    eventually(lambda: team.size(workload), ONLY_CPU)
    report_replicas(team, "neighbour", 11)
    eventually(lambda: team.size(workload), NEW_POD)


def test_pods_that_a_quotas_status_has_yet_to_show_count_against_it(env, team):
    # The server enforces only what status.hard lists, so the memory in use stays behind for good.
    status = {"hard": {"secrets": "9"}, "used": {"secrets": "0", "requests.memory": "0"}}
    hard = {"requests.memory": "3Gi"}
    team.create("v1", "ResourceQuota", "memory", spec={"hard": hard}, status=status)
    sentinel = team.automate(team.controller("StatefulSet", "many", replicas=9))
    eventually(lambda: team.size(sentinel), ONLY_CPU)
    report_replicas(team, "many", 9)
    workload = team.sized_workload()
    assert [team.size(workload) for _ in range(4)] == [NEW_POD] * 4  # dry runs reserve nothing
    sizes = [team.size(workload, dry_run=False) for _ in range(4)]
    assert sizes == [NEW_POD] * 3 + [ONLY_CPU]


def test_a_sidecar_that_is_injected_later_takes_back_a_raise_that_no_longer_fits(env, injectors):
    team = Team(env.api)
    limits = [{"type": "Pod", "max": {"memory": "2Gi"}}]
    team.create("v1", "LimitRange", "pods", spec={"limits": limits})
    raised = TEMPLATE | {"limits": {"memory": "1536Mi"}}
    workload = team.automate(team.controller("StatefulSet", "db"), figures(new_pod=raised))

    def with_sidecar(memory):
        sidecar = json.dumps(container("mesh", {"limits": {"memory": memory}}))
        pod = team.pod(workload, labels={"inject": "after"}, annotations={"inject": sidecar})
        app, *others = pod["spec"]["containers"]
        return app["resources"], len(others), SIZED_ANNOTATION in pod["metadata"]["annotations"]

    eventually(lambda: with_sidecar("512Mi"), (raised, 1, True))
    assert with_sidecar("513Mi") == (TEMPLATE, 1, False)
