from tests.features.recommend.output.samples import resources, row
from trimtab.base.resources import Amounts, Resources
from trimtab.features.recommend.logic.patches import by_workload, plan_patch
from trimtab.k8s.workloads import Target


def pod_spec(document):
    return document["spec"]["template"]["spec"]


def written(*rows, undo=False):
    (container,) = pod_spec(plan_patch(rows).merge(undo=undo))["containers"]
    return container["resources"]


def test_only_the_resource_that_changes_is_written():
    assert written(row(now="1 1Gi 2 2Gi", then="250m 1Gi 2 2Gi")) == {"requests": {"cpu": "250m"}}


def test_float_noise_is_no_change():
    noisy = Resources(Amounts(0.1 + 0.2, 2.0**30))
    assert plan_patch([row(now="300m 1024Mi", recommended=noisy)]) is None


def test_a_raised_limit_pins_the_request_that_would_follow_it():
    raised = row(now="- 256Mi - 256Mi", then="- 256Mi - 512Mi", declared=resources("- - - 256Mi"))
    assert written(raised) == {"requests": {"memory": "256Mi"}, "limits": {"memory": "512Mi"}}
    assert written(raised, undo=True) == {
        "requests": {"memory": None},
        "limits": {"memory": "256Mi"},
    }


def test_a_removed_limit_is_null():
    assert written(row(now="1 1Gi 2 -", then="1 1Gi"))["limits"] == {"cpu": None}


def test_injected_containers_and_workloads_without_a_target_get_no_patch():
    assert plan_patch([row(role="injected")]) is None
    assert plan_patch([row(target=None)]) is None


def test_sidecars_and_init_containers_keep_the_order_of_the_template():
    rows = [
        row(container="app", position=2),
        row(container="a-proxy", role="sidecar", position=1),
        row(container="z-setup", role="init", position=0),
    ]
    spec = pod_spec(plan_patch(rows).merge())
    assert {key: [each["name"] for each in spec[key]] for key in spec} == {
        "initContainers": ["z-setup", "a-proxy"],
        "containers": ["app"],
    }


def test_a_cron_jobs_template_is_under_its_job_template():
    document = plan_patch([row(kind="CronJob")]).merge()
    assert pod_spec(document["spec"]["jobTemplate"])["containers"][0]["name"] == "app"


def test_a_json_patch_counts_only_the_containers_of_its_own_list_in_the_template():
    rows = [
        row(container="setup", role="init", position=0, then="1 1Gi"),
        row(container="mesh", role="injected", position=1),
        row(container="first", position=2, then="1 1Gi"),
        row(container="second", position=3, then="2 1Gi"),
    ]
    place = "/spec/template/spec/containers/1"
    assert plan_patch(rows).operations() == [
        {"op": "test", "path": f"{place}/name", "value": "second"},
        {"op": "add", "path": f"{place}/resources/requests/cpu", "value": "2"},
    ]


def test_a_custom_resource_is_known_by_its_group_and_not_by_its_kind():
    assert plan_patch([row(target=Target("apps.kruise.io/v1beta1", "StatefulSet", "db"))]).custom
    assert not plan_patch([row(kind="StatefulSet")]).custom


def test_workloads_that_share_a_name_stay_apart():
    rows = [row(), row(kind="CronJob"), row(namespace="other"), row(container="b", position=1)]
    assert [len(group) for group in by_workload(rows)] == [2, 1, 1]
