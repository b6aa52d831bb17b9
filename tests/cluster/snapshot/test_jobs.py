"""Jobs with unique names, sized together by a label."""

import pytest

from tests.cluster.snapshot.objects import (
    BATCH,
    MI,
    Space,
    container,
    rows,
    said,
    template,
    unlisted,
)
from trimtab.k8s.workloads import Owner

GROUP = "Job/task=export"


@pytest.fixture
def space(api_server):
    return Space(api_server)


def run_job(space, name, task="export", owner=None, pod=None, status=None, phase="Succeeded"):
    labels = {"task": task}
    job = space.job(name, owner, labels=labels)
    space.pod(pod or f"{name}-x2k4p", job, phase=phase, status=status, labels=labels)


def test_one_row_for_each_value_with_the_usage_of_every_run(space, prometheus_with):
    for number in range(25):
        run_job(space, f"run{number}")
        space.uses(f"run{number}-x2k4p", 0.1, 400 - number)
    run_job(space, "indexed", "import", pod="indexed-0-x2k4p")
    space.uses("indexed-0-x2k4p", 0.1, 50)
    url = prometheus_with(space.series).url

    found = rows(space.recommend(url, group_jobs_by="task"))
    peaks = {key: row.usage.memory_max / MI for key, row in found.items()}
    assert peaks == {f"{GROUP}/app": 400, "Job/task=import/app": 50}
    row = found[f"{GROUP}/app"]
    assert row.usage.cpu_samples == pytest.approx(25 * 240, abs=25)
    assert row.target is None and "change what creates them" in said(row, "change-at")
    for choice in ({"selector": "task=export"}, {"workloads": "job/task=export"}):
        assert list(rows(space.recommend(url, group_jobs_by="task", **choice))) == [f"{GROUP}/app"]

    assert "They share: task" in said(space.recommend(url), "job-groups")
    assert "No Job has the label tsak" in said(
        space.recommend(url, group_jobs_by="tsak"), "job-groups"
    )


def test_of_finished_runs_only_the_last_and_the_killed_are_kept(space):
    state = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    killed = {"name": "app", "state": state, "image": "", "imageID": "", "ready": False}
    run_job(space, "killed", status={"containerStatuses": [killed]}, phase="Failed")
    for number in range(6):
        run_job(space, f"run{number}")
    run_job(space, "live", phase="Running")
    workload = space.workloads(job_label="task")[GROUP]
    assert len(workload.pods) == 3 and workload.replicas == 1 and workload.batch
    assert [kill.pod for pod in workload.pods for kill in pod.oom_kills] == ["killed-x2k4p"]


def test_the_label_may_be_on_the_pod_template_alone(space):
    pods = template(labels={"task": "export"}, restartPolicy="Never")
    job = space.job("one", pods=pods, labels={"other": "label"})
    space.pod("one-x2k4p", job, container(), container("mesh"), phase="Succeeded")
    containers = space.workloads(job_label="task")[GROUP].spec.containers
    assert [(each.name, each.injected) for each in containers] == [("app", False), ("mesh", True)]


def test_the_label_groups_jobs_of_one_off_owners_but_not_those_of_a_cron_job(space):
    for name in ("a", "b"):
        run_job(space, name, owner=unlisted("flows.example.com/v1", "Run", name))
    schedule = {"template": template(restartPolicy="Never")}
    cron = space.add(
        BATCH, "CronJob", "nightly", {"schedule": "@daily", "jobTemplate": {"spec": schedule}}
    )
    run_job(space, "nightly-29000000", owner=cron)
    (namespace,) = space.snapshot(job_label="task").namespaces
    assert [str(each.key) for each in namespace.workloads] == ["CronJob/nightly", GROUP]
    assert str(namespace.parents[Owner("Run", "a")]) == GROUP


def test_jobs_that_may_not_be_listed_are_grouped_by_their_pods(space):
    for name in ("a", "b"):
        run_job(space, name)
    found = space.workloads(space.user("pods"), "task")
    assert list(found) == [GROUP] and len(found[GROUP].pods) == 2
