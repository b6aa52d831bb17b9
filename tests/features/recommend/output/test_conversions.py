"""No format gives a new request without the conversion that it depends on."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from msgspec import structs

import trimtab
from benchmarks.fleet.servers import program
from tests.cluster.snapshot.objects import Space, install_crd, reference
from tests.features.autoscale.stage import resource, supplied
from tests.support.builders import hpa, report_of, steady, workload
from trimtab.base.notes import Note
from trimtab.base.times import DAY
from trimtab.features.recommend.logic.patches import hpa_patches
from trimtab.features.recommend.output import wording
from trimtab.features.recommend.output.as_patch import workload_patches
from trimtab.features.recommend.output.html.page import _templates

KEDA = "keda.sh/v1alpha1"


@pytest.fixture(scope="module")
def demo():
    return trimtab.recommend(demo=True, workloads="deployment/web")


@pytest.mark.parametrize("output", ["table", "wide", "markdown", "csv", "patch", "crane"])
def test_each_format_for_people_tells_the_conversion(demo, output):
    text = " ".join(trimtab.render(demo, output).split())
    assert "CPU target from 50% to the equal AverageValue, 1 per pod" in text


def test_json_has_it_as_data(demo):
    (conversion,) = json.loads(trimtab.render(demo, "json"))["containers"][0]["conversions"]
    assert conversion["target"]["kind"] == "HorizontalPodAutoscaler"
    assert (conversion["utilization"], conversion["average_value"]) == (50, 1)


def test_crane_gets_the_memory_but_not_the_cpu(demo):
    status = yaml.safe_load(trimtab.render(demo, "crane"))["status"]
    (patched,) = json.loads(status["recommendedInfo"])["spec"]["template"]["spec"]["containers"]
    assert patched["resources"]["requests"]["cpu"] == "2"
    assert patched["resources"]["requests"]["memory"] != "1Gi"
    assert "1100m" not in str(status)


def page_patch(report):
    macros = _templates().get_template("detail.html").module
    return "".join(str(macros.patch(each)) for each in workload_patches(report))


def test_the_page_converts_first_in_its_command_and_its_yaml(demo):
    for block in page_patch(demo).split("<pre>")[1:]:
        assert 0 < block.index("AverageValue") < block.index("1100m")


def test_a_change_by_hand_starts_with_the_conversion():
    web = workload("1 1Gi", autoscalers=hpa("cpu", 20), target=None, change_at="Ask its operator.")
    report = report_of([web], {"web/app": [steady("50m 1Gi")]}, min_history="1d")
    text = trimtab.render(report, "patch")
    assert text.index("kubectl patch horizontalpodautoscaler") < text.index("1 -> 220m")
    assert "kubectl patch horizontalpodautoscaler" in page_patch(report)


def scaled(space, name, *metrics, owner=None):
    target = {
        k: v
        for k, v in reference(space.deployment(name)).items()
        if k in ("apiVersion", "kind", "name")
    }
    space.uses(f"{name}-5d8f7c9b6-x2k4p", 0.05, 100)
    spec = {"scaleTargetRef": target, "maxReplicas": 5, "metrics": metrics}
    space.add("autoscaling/v2", "HorizontalPodAutoscaler", name, spec, owner)


def test_the_commands_convert_hpas_and_scaled_objects_on_a_real_server(api_server, prometheus_with):
    space, queue = Space(api_server), supplied("External", "queue", "10")
    install_crd(api_server, KEDA, "ScaledObject")
    triggers = [
        {
            "type": "memory",
            "metadata": {"type": "Utilization", "value": "25", "containerName": "app"},
        },
        {"type": "kafka", "metadata": {"password": "hunter2"}},
        {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "40"}},
    ]
    owner = space.add(KEDA, "ScaledObject", "events", {"triggers": triggers})
    scaled(space, "keda", resource("memory", 25, "app"), queue, resource("cpu", 40), owner=owner)
    for name in ("plain", "moved", "merged"):
        scaled(space, name, queue, resource("cpu", 40))
    report = space.recommend(prometheus_with(space.series).url)
    text = trimtab.render(report, "patch")
    assert "hunter2" not in text + trimtab.render(report, "json")

    def get(what):
        return json.loads(api_server.kubectl("get", what, "-n", space.name, "-o", "json"))["spec"]

    def patch(what, *options):
        api_server.kubectl("patch", what, "-n", space.name, *options)

    def shell(name):
        (line,) = (each for each in text.splitlines() if f"deployment/{name} " in each)
        path = f"{Path(program('kubectl')).parent}{os.pathsep}{os.environ['PATH']}"
        home = api_server.kubeconfig.parent
        variables = {"PATH": path, "KUBECONFIG": api_server.kubeconfig, "HOME": home}
        status = subprocess.run(line[2:], shell=True, env=variables, check=False).returncode
        (app,) = get(f"deploy/{name}")["template"]["spec"]["containers"]
        return status, app["resources"]["requests"]["cpu"]

    assert shell("plain") == shell("keda") == (0, "440m")
    assert get("hpa/plain")["metrics"] == [queue, resource("cpu", "400m")]
    memory, _, cpu = get("scaledobject/events")["triggers"]
    assert memory["metadata"] == {"type": "AverageValue", "value": "256Mi", "containerName": "app"}
    assert (cpu["metricType"], cpu["metadata"]["value"]) == ("AverageValue", "400m")

    patch("hpa/moved", "-p", json.dumps({"spec": {"metrics": [queue, resource("cpu", 45)]}}))
    assert shell("moved") == (1, "1")

    documents = [each for each in yaml.safe_load_all(text) if each["metadata"]["name"] == "merged"]
    assert [each["kind"] for each in documents] == ["HorizontalPodAutoscaler", "Deployment"]
    patch("hpa/merged", "-p", json.dumps(documents[0]))
    assert get("hpa/merged")["metrics"] == get("hpa/plain")["metrics"]
    (retarget,) = hpa_patches(row for row in report.containers if row.workload == "merged")
    patch("hpa/merged", "--type=json", "-p", json.dumps(retarget.operations(undo=True)))
    assert get("hpa/merged")["metrics"] == [queue, resource("cpu", 40)]


@pytest.mark.parametrize(
    ("sizes", "used", "days", "status"),
    [("1 1Gi", "50m 2Gi", 8, "starved"), ("100m 1Gi", "900m 100Mi", 0.5, "starved")],
)
def test_an_urgent_row_says_that_its_conversion_comes_first(sizes, used, days, status):
    web = workload(sizes, autoscalers=hpa("cpu", 20))
    report = report_of([web], {"web/app": [steady(used, int(days * DAY))]})
    assert report.containers[0].conversions
    for output in ("table", "wide"):
        assert f"{status} (first)" in trimtab.render(report, output)
    assert "target first" in trimtab.render(report, "markdown")


@pytest.mark.parametrize("code", ["thin-history", "quota-full", "partial-week"])
def test_no_other_tag_hides_a_conversion(demo, code):
    (row,) = demo.containers
    row = structs.replace(row, notes=(Note(code, "It is held."), *row.notes))
    report = structs.replace(demo, containers=(row,))
    tag, meaning = wording.CONSTRAINT_TAGS[code]
    assert f"{row.status} (first) ({tag})" in trimtab.render(report, "table")
    for output in ("markdown", "html"):
        assert f"target first; {meaning}" in trimtab.render(report, output)
