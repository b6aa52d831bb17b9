"""Real Helm and `kubectl apply --server-side` keep working on the objects that trimtab wrote."""

import json

import pytest

from tests.cluster.guard import proxy as proxies
from tests.cluster.snapshot.objects import APPS, install_crd, template
from tests.features.apply.shop import HASH, UTILIZATION, app, said, url
from tests.features.apply.test_heaps import OLD, OPTIONS, RESIZED, java, options_of, want_heap
from tests.lab.kubelab.common import run as run_program
from tests.support.servers import oldest_programs, require_program

KEDA = "keda.sh/v1alpha1"


class Release:
    """A Deployment and its HPA, which one tool deploys."""

    def __init__(self, shop, tool, size="1 1Gi - 1Gi", scaled=True, **container):
        self.container = container
        self.shop, self.tool, self.size, self.scaled = shop, tool, size, scaled
        self.chart = shop.file.with_suffix("")
        (self.chart / "templates").mkdir(parents=True)
        (self.chart / "Chart.yaml").write_text("{apiVersion: v2, name: web, version: 1.0.0}")
        self.web, *self.scalers = self.deploy("one")
        live = shop.get(self.web)
        own = {"selector": live["spec"]["selector"]}
        shop.controller("ReplicaSet", f"web-{HASH}", live, live["spec"]["template"], own)
        shop.spawn(live, "old")

    def manifest(self, api_version, kind, spec):
        metadata = {"name": "web", "namespace": self.shop.name}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    def objects(self, image):
        pods = template(app(self.size, image=image, **self.container), labels={"app": "web"})
        del pods["metadata"]["annotations"]  # two appliers conflict over a null
        selector = {"matchLabels": {"app": "web"}}
        yield self.manifest(APPS, "Deployment", {"selector": selector, "template": pods})
        target = {"scaleTargetRef": {"apiVersion": APPS, "kind": "Deployment", "name": "web"}}
        if self.scaled == "keda":
            trigger = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}
            yield self.manifest(KEDA, "ScaledObject", target | {"triggers": [trigger]})
        elif self.scaled:
            metrics = [{"type": "Resource", "resource": {"name": "cpu", "target": UTILIZATION}}]
            spec = target | {"maxReplicas": 5, "metrics": metrics}
            yield self.manifest("autoscaling/v2", "HorizontalPodAutoscaler", spec)

    def deploy(self, image):
        objects, file = list(self.objects(image)), self.chart / "templates" / "all.yaml"
        file.write_text("\n---\n".join(map(json.dumps, objects)))
        if self.tool == "kubectl":
            self.shop.api.kubectl("apply", "--server-side", "-f", str(file))
        else:
            self.helm("upgrade", "--install", "web", self.chart)
        return objects

    def helm(self, *words):
        program = require_program("helm")
        if self.tool == "helm3":
            with oldest_programs():
                program = require_program("helm")
        run_program(program, *words, "-n", self.shop.name, "--kubeconfig", self.shop.api.kubeconfig)

    def owners(self):
        """The fields of each manager, for each object."""
        items = (self.shop.get(each)["metadata"] for each in (self.web, *self.scalers))
        return [{e["manager"]: e["fieldsV1"] for e in item["managedFields"]} for item in items]


def write_as_the_last_release_did(shop, item, cpu):
    container = {"name": "app", "resources": {"requests": {"cpu": cpu}}}
    spec = {"template": {"spec": {"containers": [container]}}}
    shop.api.patch(f"{url(item)}?fieldManager=trimtab", {"spec": spec})


@pytest.mark.parametrize("tool", ["helm4", "helm3", "kubectl"])
def test_the_next_deployment_works_after_a_rollout(shop, tool):
    release = Release(shop, tool)
    shop.want("600m 2Gi - 2Gi")
    assert (shop.roll().status, shop.sizes(release.web)) == (0, "600m 2Gi - 2Gi")
    release.deploy("two")
    assert shop.sizes(release.web) == "1 1Gi - 1Gi"
    assert shop.get(*release.scalers)["spec"]["metrics"][0]["resource"]["target"] == UTILIZATION


@pytest.mark.parametrize(("tool", "size"), [("helm3", OLD), ("kubectl", "1 3Gi")])
def test_the_next_deployment_restores_the_heap_together_with_the_limit(shop, tool, size):
    release = Release(shop, tool, size, scaled=False, env=java()["env"])
    want_heap(shop)
    assert (shop.apply().status, options_of(shop, release.web)) == (0, RESIZED)
    release.deploy("two")
    assert (options_of(shop, release.web), shop.sizes(release.web)) == (OPTIONS, size)


def test_helm_rolls_back_after_a_rollout(shop):
    release = Release(shop, "helm4")
    release.deploy("two")
    shop.want("600m 1Gi - 1Gi")
    assert shop.roll().status == 0
    release.helm("rollback", "web", "1")
    assert shop.sizes(release.web) == "1 1Gi - 1Gi"


@pytest.mark.parametrize("scaled", [True, "keda"])
def test_an_undo_leaves_every_field_with_its_first_manager(shop, scaled):
    install_crd(shop.api, KEDA, "ScaledObject")
    release = Release(shop, "kubectl", scaled=scaled)
    if scaled == "keda":
        shop.hpa(owner=shop.get(*release.scalers))
    shop.api.kubectl("set", "resources", "deploy/web", "--limits=cpu=2", "-n", shop.name)
    before = release.owners()
    shop.want("600m 2Gi 3 2Gi")
    assert shop.roll().status == 0 and release.owners() == before
    assert shop.undo().status == 0 and release.owners() == before


@pytest.mark.parametrize("tool", ["helm3", "kubectl"])
@pytest.mark.parametrize("wanted", ["1 2Gi - 2Gi", "1 1536Mi - 2Gi"])
def test_no_request_is_left_above_the_limit_that_a_manifest_restores(shop, tool, wanted):
    release = Release(shop, tool, "1 - - 1Gi", scaled=False)
    shop.want(wanted)
    done = shop.roll()
    if (tool, wanted) == ("helm3", "1 1536Mi - 2Gi"):
        assert done.status == 3 and "its next deployment would be refused" in said(done)
    else:
        assert done.status == 0 and shop.sizes(release.web).endswith("2Gi")
    release.deploy("two")
    assert shop.sizes(release.web) == "1 - - 1Gi"


def test_either_of_two_appliers_can_apply_again(shop):
    release = Release(shop, "kubectl", scaled=False)
    file = str(release.chart / "templates" / "all.yaml")
    shop.api.kubectl("apply", "--server-side", "--field-manager=argocd-controller", "-f", file)
    shop.want("600m 1Gi - 1Gi")
    assert shop.roll().status == 0
    release.deploy("one")
    assert shop.sizes(release.web) == "1 1Gi - 1Gi"


def test_a_write_also_gives_up_the_fields_of_an_earlier_release(shop):
    release = Release(shop, "kubectl", scaled=False)
    write_as_the_last_release_did(shop, release.web, "500m")
    shop.want("500m 512Mi - 1Gi")
    assert shop.roll().status == 0
    release.deploy("two")
    assert shop.sizes(release.web) == "1 1Gi - 1Gi"


@pytest.mark.parametrize("again", ["roll", "undo"])
def test_a_rerun_gives_up_the_fields_that_an_earlier_run_kept(shop, tmp_path, again):
    """A proxy refuses the second write, which leaves what a crash or an earlier release leaves."""

    def refuse_the_release(request):
        releases = b"/metadata/managedFields" in request.body
        return proxies.failure(400) if releases else request.forward()

    release = Release(shop, "kubectl")
    shop.want("600m 1Gi - 1Gi")
    with proxies.running(shop.api._api.client, tmp_path / "proxy") as proxy:
        proxy.answer = refuse_the_release
        shop.roll("--kubeconfig", proxy.kubeconfig)
        if again == "undo":
            shop.run("undo", "-n", shop.name, "--yes", KUBECONFIG=proxy.kubeconfig)
    shop.roll("--dry-run")
    assert all("trimtab" in each for each in release.owners())
    assert getattr(shop, again)().status == 0
    assert not any("trimtab" in each for each in release.owners())
    release.deploy("two")


@pytest.mark.parametrize(
    ("manifest", "first", "harmful", "harmless"),
    [
        ("1 - - 1Gi", "1 512Mi - 1Gi", "1 1536Mi - 2Gi", "1 768Mi - 2Gi"),
        ("1 - - 1Gi", "1 512Mi - 2Gi", "1 1536Mi - 2Gi", "1 1Gi - 2Gi"),
        ("1 - - 1Gi", "1 2Gi - 2Gi", "1 1536Mi - 2Gi", "1 768Mi - 2Gi"),
        ("1 1Gi", "1 512Mi - 2Gi", "1 512Mi - 768Mi", "1 256Mi - 1Gi"),
    ],
)
def test_helm_3_upgrades_after_several_runs(shop, manifest, first, harmful, harmless):
    release = Release(shop, "helm3", manifest, scaled=False)
    for wanted, status in ((first, 0), (harmful, 3), (harmless, 0)):
        shop.want(wanted)
        done = shop.roll("--cool-down=0")
        assert done.status == status, said(done)
        assert ("its next deployment would be refused" in said(done)) == (wanted == harmful)
    release.deploy("two")


def test_a_request_that_helm_3_has_since_set_is_restored_with_its_limit(shop):
    release = Release(shop, "helm3", "1 - - 1Gi", scaled=False)
    before = shop.get(release.web)["metadata"]["annotations"]
    shop.want("1 512Mi - 1Gi")
    assert shop.roll().status == shop.undo().status == 0
    assert shop.get(release.web)["metadata"]["annotations"] == before
    assert shop.roll("--cool-down=0").status == 0
    release.size = "1 600Mi - 1Gi"
    release.deploy("two")
    for wanted in ("1 1536Mi - 2Gi", "1 3Gi - 4Gi"):
        shop.want(wanted)
        assert shop.roll("--cool-down=0").status == 0
    release.deploy("three")
    assert shop.sizes(release.web) == "1 600Mi - 1Gi"
