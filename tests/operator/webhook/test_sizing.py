"""The real API server calls the real webhook, under the chart's rights, while no leader runs."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.operator.webhook.site import (
    NEW_POD,
    OURS,
    TEMPLATE,
    Tenant,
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


def hpa(tenant, workload, resource="cpu", target=None):
    scaled = {key: reference(workload)[key] for key in ("apiVersion", "kind", "name")}
    target = target or {"type": "Utilization", "averageUtilization": 70}
    metrics = [{"type": "Resource", "resource": {"name": resource, "target": target}}]
    spec = {"scaleTargetRef": scaled, "maxReplicas": 5, "metrics": metrics}
    tenant.create("autoscaling/v2", "HorizontalPodAutoscaler", resource, spec=spec)


def test_a_deployments_pod_is_sized_at_creation_and_keeps_all_else(site, tenant):
    disk = {"requests": TEMPLATE["requests"] | {"ephemeral-storage": "1Gi"}}
    spec = {
        "initContainers": [container("migrate"), container("proxy", restartPolicy="Always")],
        "containers": [container("unlisted"), container("app", TEMPLATE | disk)],
    }
    deployment = tenant.controller("Deployment", "api", spec)
    tenant.automate(deployment, figures("migrate", new_pod=TEMPLATE), figures("proxy"), figures())
    replica_set = tenant.controller("ReplicaSet", "api-5d8f7", spec, deployment)
    eventually(lambda: "annotations" in tenant.pod(replica_set)["metadata"])
    counted = site.webhook.metric("admissions_total")

    expected = tenant.pod(replica_set, owned=False)["spec"]
    assert site.webhook.metric("admissions_total") == counted  # a dry run leaves no trace
    pod = tenant.pod(replica_set, dry_run=False, annotations={"team": "shop"})

    expected["initContainers"][1]["resources"] = NEW_POD
    expected["containers"][1]["resources"]["requests"] |= NEW_POD["requests"]
    assert pod["spec"] == expected
    originals = {"proxy": {"original": TEMPLATE}, "app": {"original": TEMPLATE | disk}}
    assert noted(pod) == {"version": 1, "containers": originals}
    assert pod["metadata"]["annotations"]["team"] == "shop"
    assert site.webhook.metric("admissions_total") == counted + 1
    eventually(lambda: site.webhook.logged()[-1].get("workload"), "Deployment/api")


def test_pods_are_traced_by_uid_and_never_by_name(site, tenant):
    deployment = tenant.automate(tenant.controller("Deployment", "api"))
    other = tenant.controller("Deployment", "other")
    namesake = tenant.controller("ReplicaSet", "api-77777", owner=other)
    orphan = tenant.controller("ReplicaSet", "api-88888")
    own = tenant.controller("ReplicaSet", "unlike", owner=deployment)
    eventually(lambda: tenant.size(own), NEW_POD)

    assert tenant.size(namesake, labels={"pod-template-hash": "77777"}) == TEMPLATE
    assert tenant.size(orphan, labels={"pod-template-hash": "88888"}) == TEMPLATE
    assert tenant.size(own, owned=False) == TEMPLATE
    assert tenant.size(own | {"metadata": own["metadata"] | {"uid": "older"}}) == TEMPLATE

    site.send("DELETE", tenant.path("apis/apps/v1", "deployments", "api"))
    successor = tenant.controller("Deployment", "api")
    again = tenant.controller("ReplicaSet", "api-99999", owner=successor)
    tenant.sized_workload("Deployment", "sentinel"), tenant.sized_workload("ReplicaSet", "last")
    assert (tenant.size(again), tenant.size(own)) == (TEMPLATE, TEMPLATE)


def test_an_opt_out_on_a_replica_set_counts_unless_it_is_a_copy(site, tenant):
    deployment = tenant.sized_workload("Deployment", "api")
    replica_set = tenant.controller("ReplicaSet", "api-1", owner=deployment)
    path, opt_out = tenant.path("apis/apps/v1", "replicasets", "api-1"), "trimtab.dev/opt-out"
    eventually(lambda: tenant.size(replica_set), NEW_POD)
    site.api.patch(path, {"metadata": {"annotations": {opt_out: "true"}}})
    eventually(lambda: tenant.size(replica_set), TEMPLATE)
    copied = {opt_out: "yes", "deployment.kubernetes.io/revision": "1"}
    site.api.patch(path, {"metadata": {"annotations": copied}})
    eventually(lambda: tenant.size(replica_set), NEW_POD)


def test_a_cron_jobs_pod_is_sized_but_gets_no_cpu_for_its_start(tenant):
    pods = {"template": {"spec": {"containers": [container()], "restartPolicy": "Never"}}}
    spec = {"schedule": "@daily", "jobTemplate": {"spec": pods}}
    cron = tenant.automate(
        tenant.create("batch/v1", "CronJob", "report", spec=spec), figures(startup_cpu=2)
    )
    job = tenant.create("batch/v1", "Job", "run", {"ownerReferences": [reference(cron)]}, spec=pods)
    eventually(lambda: tenant.size(job), NEW_POD)


def test_the_first_pod_of_a_replica_set_waits_for_news_of_it(site, tenant):
    deployment = tenant.sized_workload("Deployment", "api")
    results = []
    for attempt in range(20):  # a loaded machine may outlast the wait
        name = f"api-{attempt}"
        unheard_of = tenant.controller("ReplicaSet", name, owner=deployment, replicas=0)
        path = tenant.path("apis/apps/v1", "replicasets", name)
        later = threading.Timer(0.05, site.api.patch, [path, {"spec": {"replicas": 1}}])
        later.start()
        results.append(tenant.size(unheard_of, labels={"pod-template-hash": str(attempt)}))
        later.join()
        if NEW_POD in results:
            break
    assert results[-1] == NEW_POD


def test_start_up_cpu_is_given_only_where_it_can_be_given_back(site, tenant):
    workload = tenant.automate(tenant.controller("DaemonSet", "jvm"), figures(startup_cpu=2))
    eventually(lambda: tenant.size(workload)["requests"], {"cpu": "2", "memory": "512Mi"})
    assert noted(tenant.pod(workload))["containers"]["app"]["startupCpu"] == 2

    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    for spec in (
        {"containers": [container(resizePolicy=policy)]},
        {"containers": [container()], "os": {"name": "windows"}},
    ):
        assert tenant.size(workload, spec=spec) == NEW_POD
    edit(site, tenant.path(f"apis/{OURS}", "policies", "all"), spec={"mode": "AtCreation"})
    eventually(lambda: tenant.size(workload), NEW_POD)
    assert noted(tenant.pod(workload))["containers"]["app"] == {"original": TEMPLATE}


def test_an_hpa_that_is_newer_than_the_status_keeps_its_resource(tenant):
    workload = tenant.sized_workload()
    hpa(tenant, workload, "memory", {"type": "AverageValue", "averageValue": "1Gi"})
    hpa(tenant, workload)
    eventually(lambda: tenant.size(workload), ONLY_MEMORY)


def test_a_rollout_answers_to_an_hpa_on_the_deployment_that_holds_its_template(tenant):
    holder = tenant.controller("Deployment", "holder", replicas=0)
    spec = {"workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "holder"}}
    rollout = tenant.automate(tenant.create("argoproj.io/v1alpha1", "Rollout", "api", spec=spec))
    replica_set = tenant.controller("ReplicaSet", "api-5d8f7", owner=rollout)
    eventually(lambda: tenant.size(replica_set), NEW_POD)
    hpa(tenant, holder, "memory")
    eventually(lambda: tenant.size(replica_set), ONLY_CPU)


def edit(site, path, **fields):
    """Gives what undoes it."""
    before = site.send("GET", path)

    def put(fields):
        item = site.send("GET", path)
        site.send("PUT", path, item | fields)

    if annotations := fields.pop("annotations", None):
        site.api.patch(path, {"metadata": {"annotations": annotations}})
        return lambda: site.api.patch(path, {"metadata": {"annotations": None}})
    put(fields)
    return lambda: put({key: before[key] for key in fields})


def add(site, root, plural, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    api_version = root.partition("/")[2]
    site.api.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})
    scope = f"/namespaces/{namespace}" if namespace else ""
    return lambda: site.send("DELETE", f"/{root}{scope}/{plural}/{name}")


def test_it_stands_back_while_any_reason_holds(site, tenant):
    workload, ours = tenant.sized_workload(), f"apis/{OURS}"
    policy, opt_out = tenant.path(ours, "policies", "all"), {"trimtab.dev/opt-out": "true"}
    recommendation = tenant.path(ours, "recommendations", "statefulset-db")
    status = site.send("GET", recommendation)["status"]

    def cluster_policy(**spec):
        return add(site, ours, "clusterpolicies", "ClusterPolicy", "default", spec=spec)

    def pause(name, namespace):
        return add(site, "api/v1", "configmaps", "ConfigMap", name, namespace)

    def vpa(mode):
        spec = {"targetRef": reference(workload), "updatePolicy": {"updateMode": mode}}
        kind = "apis/autoscaling.k8s.io/v1", "verticalpodautoscalers", "VerticalPodAutoscaler"
        return add(site, *kind, mode.lower(), tenant.name, spec=spec)

    def delete_policy():
        site.send("DELETE", policy)
        return lambda: tenant.create(OURS, "Policy", "all", spec={"mode": "InPlace"})

    def automation(**fields):
        changed = status | {"automation": status["automation"] | fields}
        return edit(site, recommendation, status=changed)

    vpa("Off"), pause("trimtab-pause", "default"), pause("trimtab-cluster-pause", tenant.name)
    narrower = {"mode": "Recommend", "workloads": ["sts/db"]}
    reasons = [
        ("policy", delete_policy),
        ("policy", lambda: edit(site, policy, spec={"mode": "Recommend"})),
        ("policy", lambda: edit(site, policy, spec={"mode": "InPlace", "workloads": ["sts/x"]})),
        ("policy", lambda: edit(site, policy, spec={"mode": "InPlace", "cpuRisk": "200%"})),
        ("policy", lambda: edit(site, policy, spec={"mode": "InPlace", "min": {"cpu": "1"}})),
        ("policy", lambda: add(site, ours, "policies", "Policy", "b", tenant.name, spec=narrower)),
        ("policy", lambda: cluster_policy(guard={"coolDown": "5h"})),
        ("protected-namespace", lambda: cluster_policy(guard={"protect": [tenant.name]})),
        ("paused", lambda: pause("trimtab-pause", tenant.name)),
        ("paused", lambda: pause("trimtab-cluster-pause", "kube-system")),
        ("opted-out", lambda: edit(site, f"/api/v1/namespaces/{tenant.name}", annotations=opt_out)),
        (
            "opted-out",
            lambda: edit(
                site, tenant.path("apis/apps/v1", "statefulsets", "db"), annotations=opt_out
            ),
        ),
        ("vpa", lambda: vpa("Recreate")),
        ("stands-back", lambda: automation(standsBack={"code": "vpa", "message": "A VPA."})),
        ("not-automated", lambda: automation(version=2)),
    ]
    for code, cause in reasons:
        series = f'admissions_total{{result="{code}"}}'
        counted, undo = site.webhook.metric(series), cause()
        try:
            eventually(lambda: tenant.size(workload), TEMPLATE)
            assert "annotations" not in tenant.pod(workload, dry_run=False)["metadata"]
            assert site.webhook.metric(series) == counted + 1, code
        finally:
            undo()
        eventually(lambda: tenant.size(workload), NEW_POD)
    assert tenant.size(workload, annotations=opt_out) == TEMPLATE


def test_a_burst_that_just_fits_its_quota_unsized_is_created_whole(site, tenant):
    tenant.quota("memory", {"requests.memory": f"{20 * 256}Mi"})
    workload = tenant.automate(tenant.controller("StatefulSet", "db", replicas=20))
    eventually(lambda: tenant.size(workload), ONLY_CPU)
    with ThreadPoolExecutor(4) as threads:
        sizes = list(threads.map(lambda _: tenant.size(workload, dry_run=False), range(20)))
    assert sizes == [ONLY_CPU] * 20


def test_pods_that_a_quotas_status_has_yet_to_show_count_against_it(site, tenant):
    # The server enforces only what status.hard lists, so the memory in use stays behind for good.
    status = {"hard": {"secrets": "9"}, "used": {"secrets": "0", "requests.memory": "0"}}
    hard = {"requests.memory": "3Gi"}
    tenant.create("v1", "ResourceQuota", "memory", spec={"hard": hard}, status=status)
    sentinel = tenant.automate(tenant.controller("StatefulSet", "many", replicas=9))
    eventually(lambda: tenant.size(sentinel), ONLY_CPU)
    workload = tenant.sized_workload()
    assert [tenant.size(workload) for _ in range(4)] == [NEW_POD] * 4  # dry runs book nothing
    sizes = [tenant.size(workload, dry_run=False) for _ in range(4)]
    assert sizes == [NEW_POD] * 3 + [ONLY_CPU]


def test_a_sidecar_that_is_injected_later_takes_back_a_raise_that_no_longer_fits(site, injectors):
    tenant = Tenant(site.api)
    limits = [{"type": "Pod", "max": {"memory": "2Gi"}}]
    tenant.create("v1", "LimitRange", "pods", spec={"limits": limits})
    raised = TEMPLATE | {"limits": {"memory": "1536Mi"}}
    workload = tenant.automate(tenant.controller("StatefulSet", "db"), figures(new_pod=raised))

    def with_sidecar(memory):
        sidecar = json.dumps(container("mesh", {"limits": {"memory": memory}}))
        pod = tenant.pod(workload, labels={"inject": "after"}, annotations={"inject": sidecar})
        app, *others = pod["spec"]["containers"]
        return app["resources"], len(others), SIZED_ANNOTATION in pod["metadata"]["annotations"]

    eventually(lambda: with_sidecar("512Mi"), (raised, 1, True))
    assert with_sidecar("513Mi") == (TEMPLATE, 1, False)
