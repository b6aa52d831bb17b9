"""One release's life: installed with the defaults, upgraded to report and to act, uninstalled.

Before that last step, automation is turned off and on again.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.chart import automating, image, scenarios
from tests.chart.helm import NAMESPACE, RELEASE
from tests.chart.scenarios import DISK, HOGS, PRESSURE, REBALANCE, SCENARIOS, VALUES
from tests.chart.site import HOME, OPERATOR, Site


@pytest.fixture(scope="session")
def site(_servers, tmp_path_factory):
    """Three nodes with every scenario's workloads, and the image on one."""
    _servers.require_lab()
    _servers.require_program("buildah")
    folder = tmp_path_factory.mktemp("chart")
    with ThreadPoolExecutor() as threads:
        built = threads.submit(image.build, folder)
        with _servers.lab(nodes=3, image_fs_mib=3072) as lab, closing(Site(lab)) as site:
            site.favour_nodes()
            for each in SCENARIOS.values():
                each.prepare(site)
            site.make_namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
            site.make_volume("data", lab.kubeconfig.with_name("volume"))
            lab.load(built.result(), HOME)
            built.result().unlink()
            yield site


@pytest.fixture(scope="session")
def by_default(site):
    """What a plain install did, with no Prometheus to be found."""
    where = ("kube-system", "prometheus")
    service, endpoints = site.get("services", *where), site.get("endpointslices", *where)
    site.send("DELETE", "services", *where)
    before = _workloads(site)
    seen = SimpleNamespace(notes=site.helm("install", {}), before=before)
    seen.recommendation = scenarios.sized_from("recording")(site)
    seen.after, seen.marks, seen.log = _workloads(site), scenarios.marks(site), site.log()
    seen.state = site.get("configmaps", labels="trimtab.dev/state")
    for each in (service, endpoints):
        each["metadata"] = {k: each["metadata"].get(k) for k in ("namespace", "name", "labels")}
    site.apply(service, endpoints)
    return seen


def _workloads(site):
    pods = [pod for space in (HOGS, DISK) for pod in site.get("pods", space)]
    items = [*pods, *site.get("deployments")]
    return {each["metadata"]["uid"]: json.dumps(each["spec"]) for each in items}


@pytest.fixture(scope="session")
def reporting(site, by_default):
    """What it found with rights only to report, on the way to acting."""
    specs = {"rebalance": REBALANCE, "pressure": PRESSURE}
    policy = {name: spec | {"mode": "Report"} for name, spec in specs.items()}
    site.helm("upgrade", {name: {"allow": "report"} for name in specs}, {"clusterPolicy": policy})

    def victims():
        status = site.get("clusterpolicies", name="default")["status"]
        subjects = [{each.get("subject", "") for each in status[name]} for name in specs]
        pods = [{each for each in found if each.startswith("pod/")} for found in subjects]
        return all(pods) and (status, pods)

    status, pods = site.wait_for("a plan of each kind", victims)
    seen = SimpleNamespace(status=status, pods=pods, log=site.log())
    seen.after, seen.marks = _workloads(site), scenarios.marks(site)
    return seen


@pytest.fixture(scope="session")
def installed(site, reporting):
    """The site, once the release has every scenario's values."""
    site.helm("upgrade", *VALUES)
    address = site.get("pods", NAMESPACE, OPERATOR)["status"]["podIP"]
    site.lab.scrape(f"{address}:8080", "trimtab", pod=OPERATOR)
    return site


@pytest.fixture(scope="session")
def played(installed):
    """Gives a scenario's result by its name. If that failed, the operator's log is shown."""
    with ThreadPoolExecutor(len(SCENARIOS)) as threads:
        plays = {name: threads.submit(each.play, installed) for name, each in SCENARIOS.items()}
    log = installed.log()

    def result(name):
        if plays[name].exception():
            print(log)
        return plays[name].result()

    return result


@pytest.fixture(scope="session")
def uninstalled(installed, played):
    """What was seen on the way out. Tests that use this run last."""
    site, values = installed, (*VALUES, {"shards": {"count": 0}})
    seen = SimpleNamespace(log=site.log(), pod=site.get("pods", NAMESPACE, OPERATOR))
    seen.webhook_down = automating.start_without_the_webhook(site)
    off = {"automation": {"enabled": False}}
    seen.turned_off = automating.outlast(site, lambda: site.helm("upgrade", *values, off))
    # The upgrade's hook holds the Lease for 3 minutes, which the tests need not wait for.
    free = '--patch={"spec":{"holderIdentity":""}}'
    site.kubectl("patch", "lease", RELEASE, "-n", NAMESPACE, free)
    site.wait_for("its statuses to go", lambda: not automating.statuses(site))
    site.helm("upgrade", *values)
    seen.on_again = automating.replace_with_sized(site, "fresh")
    seen.marks = scenarios.marks(site)
    seen.removed = automating.outlast(site, lambda: site.helm("uninstall"))
    return seen
