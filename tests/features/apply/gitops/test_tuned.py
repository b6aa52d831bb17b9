"""`apply --files` writes a proposal of `autoscale tune` into the workload and its autoscaler."""

import json

import yaml
from msgspec import structs

from tests.features.apply.gitops.folders import conversion, converted, deployment, hpa, resized
from tests.features.apply.gitops.test_autoscalers import KEDA
from tests.features.apply.proposals import tune_json
from tests.features.recommend.output.samples import report, row
from trimtab.features.recommend.output import as_patch
from trimtab.k8s.workloads import Target
from trimtab.sizing.model import HpaSettings

TUNED = conversion(
    average_value=0.2, min_replicas=2, max_replicas=8, previous=HpaSettings(0.6, 1, 9)
)
ROW = row(conversions=(TUNED,))
HPA_ONLY = structs.replace(ROW, recommended=ROW.current)


def tuned_hpa():
    spec = yaml.safe_load(converted(hpa()).replace("600m", "200m"))
    return spec | {"spec": spec["spec"] | {"minReplicas": 2, "maxReplicas": 8}}


def test_the_command_writes_both_and_says_in_which_order_to_deploy(folder, run, tmp_path):
    folder.write({"api.yaml": deployment(), "hpa.yaml": hpa()})
    (saved := tmp_path / "tune.json").write_text(tune_json(report(ROW), ROW))
    done = run("apply", "--report", saved, "--files", folder.root, "--yes")
    assert done.status == 0, done.err
    assert folder.contents()["api.yaml"].decode() == resized(deployment())
    assert yaml.safe_load(folder.contents()["hpa.yaml"]) == tuned_hpa()
    assert "Before deploying the workload, change only" in done.out


def test_a_request_never_changes_without_the_hpas_change(folder, run, tmp_path):
    before = folder.write({"api.yaml": deployment(), "hpa.yaml": converted(hpa())}).contents()
    edited = json.loads(tune_json(report(ROW), ROW))
    edited["autoscalers"][0]["containers"][0]["conversions"] = []
    (saved := tmp_path / "tune.json").write_text(json.dumps(edited))
    done = run("apply", "--report", saved, "--files", folder.root, "--yes")
    assert done.status == 3 and "HPA shop/api and its workload stay" in done.err
    assert folder.contents() == before


def test_bounds_stay_numbers_in_json_where_only_the_hpa_changes(folder):
    folder.write({"api.yaml": deployment(), "hpa.json": json.dumps(yaml.safe_load(hpa()))})
    ((name, text),) = folder.apply(HPA_ONLY).items()
    assert (name, json.loads(text)) == ("hpa.json", tuned_hpa())


def test_an_overlay_gets_a_patch_with_the_bounds(folder, kustomize):
    overlay = "resources: [../base]\n"
    folder.write(
        {
            "base/all.yaml": f"{deployment()}---\n{hpa()}",
            "base/kustomization.yaml": "resources: [all.yaml]\n",
            "prod/kustomization.yaml": overlay,
            "test/kustomization.yaml": overlay + "namespace: test\n",
        }
    )
    assert list(folder.apply(ROW, at="prod")) == ["prod/kustomization.yaml"]
    assert tuned_hpa() in yaml.safe_load_all(kustomize([folder.root / "prod"])[0])


def test_kustomize_takes_the_printed_patches_as_one_file(folder, kustomize):
    metrics = tuple(yaml.safe_load(hpa())["spec"]["metrics"])
    patches = as_patch.render(report(row(conversions=(structs.replace(TUNED, metrics=metrics),))))
    config = "namespace: shop\nresources: [all.yaml]\n"
    folder.write(
        {
            "base/all.yaml": f"{deployment()}---\n{hpa()}",
            "base/kustomization.yaml": config,
            "prod/patch.yaml": patches,
            "prod/kustomization.yaml": "resources: [../base]\npatches: [{path: patch.yaml}]\n",
        }
    )
    assert tuned_hpa() in yaml.safe_load_all(kustomize([folder.root / "prod"])[0])


def test_a_scaled_objects_average_value_stays_a_string(folder):
    trigger = "    metricType: AverageValue\n    metadata: {value: 600m}\n"
    target = Target("keda.sh/v1alpha1", "ScaledObject", "api")
    old = {"utilization": None, "previous": HpaSettings(0.6, 1, 100)}
    keda = structs.replace(TUNED, target=target, index=0, average_value=1.0, **old)
    folder.write({"api.yaml": deployment(), "keda.yaml": KEDA + trigger})
    spec = yaml.safe_load(folder.apply(row(conversions=(keda,)))["keda.yaml"])["spec"]
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (2, 8)
    assert spec["triggers"][0]["metadata"] == {"value": "1000m"}


def test_both_stay_if_the_manifest_has_other_bounds(folder):
    folder.write({"api.yaml": deployment(), "hpa.yaml": hpa().replace(": 9", ": 12")})
    assert "has a maxReplicas of 12, but 9 in the report" in folder.refusal(ROW)
