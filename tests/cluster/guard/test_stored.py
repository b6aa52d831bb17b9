"""version-1.yaml is state as trimtab stored it. Leave it be, and add a file for a new version."""

import time
from pathlib import Path

import pytest
import yaml

from tests.cluster.guard.cluster import convert, ref, resize, rollout, url
from trimtab.cluster.guard.model import Caps

pytestmark = pytest.mark.lab


def test_state_of_version_1_still_counts_pauses_and_undoes(space, proxy, run):
    web, hpa, pod = space.deployment(resources={}), space.hpa(), space.pod("a")
    limited = {"name": "app", "resources": {"limits": {"memory": "1Gi"}}}
    space.apply(convert(hpa, web), resize(pod, web))
    space.api.patch(url(web), {"spec": {"template": {"spec": {"containers": [limited]}}}})
    for item in (*space.state("run"), *space.state("ledger")):
        space.api.send(
            "DELETE", f"/api/v1/namespaces/kube-system/configmaps/{item['metadata']['name']}"
        )

    text = Path(__file__).with_name("version-1.yaml").read_text(encoding="utf-8")
    text = text.replace("NAMESPACE", space.name)
    for item in (web, hpa, pod):
        text = text.replace(f"UID-{item['kind']}", ref(item).uid)
    for item in yaml.safe_load_all(text):
        space.api.create(item)

    [paused] = space.results(rollout(web))
    assert paused.outcome == "paused" and "(an incident)" in paused.message
    assert run("resume").status == 0

    proxy.ahead = space.stored("ledger", "entries")[0]["time"] / 1000 + 60 - time.time()
    steps = rollout(space.deployment("other")), resize(pod, web, old="250m", new="2")
    rules = {"caps": {"restart": Caps(1, 9, 9)}, "via": proxy.kubeconfig}
    assert space.apply(*steps, **rules) == ["rate-cap", "cool-down"]

    assert "3 steps: 3 done.\n" in run("undo", "--yes").out
    assert space.specs(web, hpa, pod) == [item["spec"] for item in (web, hpa, pod)]
