"""Tests how the operator reports a failed trial. The test acts as the webhook and the kubelet."""

import json
import time

import pytest

from tests.features.apply.shop import HASH, Shop, app, url
from tests.features.apply.test_harm import now
from tests.features.apply.test_trials import exited
from tests.operator.conftest import OURS
from tests.operator.replicas import Replica, eventually
from tests.support import history
from trimtab.base.times import HOUR, SECOND
from trimtab.k8s.crds.automation import SIZED_ANNOTATION

pytestmark = pytest.mark.lab


def test_a_failed_trial_is_rolled_back_with_a_condition_and_an_event(cluster, _servers, tmp_path):
    shop = Shop(_servers.ApiServer(cluster.api, cluster.servers.root), None, tmp_path)
    web, old = shop.deploy("1 1Gi - 2Gi")
    end = int(time.time()) * SECOND
    times, name = history.scrapes(end - 3 * HOUR, end - 10 * SECOND), old["metadata"]["name"]
    series = history.container(shop.name, name, times, cores=0.2, memory=100 * history.MI)
    cluster.cluster_policy()
    spec = {"mode": "InPlace", "limits": "fit"}
    cluster._put(f"{OURS}/namespaces/{shop.name}/policies", "Policy", "own", spec)

    def status():
        return cluster.advice(shop.name, "web") or {}

    def warnings():
        events = shop.api._api.send("GET", f"/api/v1/namespaces/{shop.name}/events")["items"]
        return [each["message"] for each in events if each["reason"] == "TrimtabRolledBack"]

    with _servers.prometheus_with(series) as prometheus:
        flags = f"--prometheus={prometheus.url}", "--allow=automation", "--interval=1h"
        operator = Replica(cluster, tmp_path / "replica", *flags)
        try:
            eventually(lambda: "on-trial" in json.dumps(status()))
            limit = int(status()["automation"]["containers"][0]["newPod"]["limits"]["memory"])
            owner = web | {"kind": "ReplicaSet", "metadata": {"name": f"web-{HASH}"}}
            new = shop.pod(
                f"web-{HASH}-new",
                owner,
                spec={"containers": [app(f"250m 100Mi - {limit}")]},
                labels=old["metadata"]["labels"],
            )
            sized = {SIZED_ANNOTATION: json.dumps({"version": 1, "containers": {}})}
            shop.api.patch(url(new), {"metadata": {"annotations": sized}})
            shop.status(new, exited(now()))
            eventually(lambda: shop.sizes(new).endswith("1Gi - 2Gi"))
            eventually(lambda: len(status()["conditions"]) == 2)
            rolled_back = status()["conditions"][1]
            assert (rolled_back["type"], rolled_back["status"]) == ("RolledBack", "True")
            assert warnings() == [rolled_back["message"]] and "back to 2Gi" in warnings()[0]
        finally:
            operator.close()
