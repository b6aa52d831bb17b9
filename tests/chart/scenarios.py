"""What happens on the site. All scenarios share one release, and play at once.

`prepare` runs before the chart is installed, while the image is built. `values` join the last
upgrade. `play` then runs in a thread, and tests get its result from
`played(NAME)`.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from tests.chart import automating
from tests.chart.helm import NAMESPACE
from tests.chart.site import CROWDED, EMPTY, HOME, HOSTNAME, deployment, manifest, pod_spec
from tests.features.pressure.conftest import marks_on

SHOP, HOGS, DISK = "shop", "hogs", "disk"


class Scenario(NamedTuple):
    play: Callable
    prepare: Callable = lambda site: None
    values: dict | None = None


def open_shop(site):
    site.make_namespace(SHOP)
    resources = {"requests": {"cpu": "10m", "memory": "16Mi"}}
    pod = pod_spec(holding("100M"), resources)
    site.apply(deployment(SHOP, "web", pod))


def holding(size):
    """dd keeps its buffer for as long as nobody reads the pipe."""
    return f"dd if=/dev/zero bs={size} count=1 | sleep inf"


def sized_from(source):
    def play(site):
        def measured():
            status = site.recommendations(SHOP)["deployment-web"]
            return status["source"] == source and status["action"] == "Patch" and status

        return site.wait_for(f"a Recommendation from the source {source}", measured)

    return play


def crowd(site):
    """Each hog takes 15% of a node's memory."""
    site.make_namespace(HOGS)
    site.kubectl("cordon", HOME, EMPTY)
    pod = pod_spec(holding("600M"), {"requests": {"cpu": "10m", "memory": "64Mi"}}, node=None)
    site.apply(deployment(HOGS, "hog", pod, replicas=2))
    site.wait_for("the hogs", lambda: places(site) == [CROWDED] * 2)
    site.kubectl("uncordon", HOME, EMPTY)


def places(site):
    return sorted(each["spec"].get("nodeName", "") for each in site.get("pods", HOGS))


def spread(site):
    site.wait_for("a hog to move", lambda: places(site) == [CROWDED, EMPTY])
    site.wait_for("its Event", lambda: evictions(site, HOGS))


def evictions(site, namespace):
    events = site.get("events", namespace, fields="reason=TrimtabEvicted")
    return [each["involvedObject"]["name"] for each in events]


def fill_disk(site):
    """The disk would be short even without the image.

    Else each upgrade would cost two minutes, in which the old operator's space might come back.
    """
    site.make_namespace(DISK)
    for name, size in {"filler": "1800M", "small": "5M"}.items():
        pod = pod_spec(f"fallocate -l {size} /tmp/f; exec sleep inf")
        site.apply(manifest("v1", "Pod", DISK, name, pod))


def marks(site):
    return {each["metadata"]["name"]: marks_on(each) for each in site.get("nodes")}


def relieve(site):
    site.wait_for("an eviction", lambda: evictions(site, DISK))
    relieved = f'trimtab_pressure_verdict{{node="{HOME}", verdict="ok"}}'
    site.wait_for("the space to return", lambda: site.query(relieved))


def merge_shards(site):
    shards = "app.kubernetes.io/component=shards"

    def ended():
        status = site.get("jobs", NAMESPACE, labels=shards)[0]["status"]
        return {"Complete", "Failed"} & {each["type"] for each in status["conditions"]}

    ends = site.wait_for("the shards", ended)
    logs = site.kubectl("logs", "-n", NAMESPACE, "-l", shards, "--tail=-1")
    argv = [sys.executable, "-m", "trimtab", "merge", "-", "-o", "json"]
    done = subprocess.run(argv, input=logs, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr + logs
    return SimpleNamespace(ends=ends, status=done.returncode, report=json.loads(done.stdout))


REBALANCE = {"mode": "Act", "interval": "5s", "high": "cpu=100%,memory=28%", "smooth": "0"}
REBALANCE["nodeSelector"] = {
    "matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [CROWDED, EMPTY]}]
}
# The hold outlasts the tests, so that the node is still tainted when the chart is uninstalled.
PRESSURE = {"mode": "Act", "interval": "3s", "minFree": "55%", "hold": "1h", "force": True}

SCENARIOS = {
    "rebalance": Scenario(
        spread, crowd, {"rebalance": {"allow": "act"}, "clusterPolicy": {"rebalance": REBALANCE}}
    ),
    "pressure": Scenario(
        relieve, fill_disk, {"pressure": {"allow": "act"}, "clusterPolicy": {"pressure": PRESSURE}}
    ),
    "prometheus": Scenario(sized_from("prometheus"), open_shop),
    "shards": Scenario(
        merge_shards,
        values={
            "shards": {"count": 2, "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}}}
        },
    ),
    "creation": Scenario(automating.size_a_new_pod, automating.prepare, automating.VALUES),
    "following": Scenario(automating.follow_a_wave),
    "slow kill": Scenario(automating.outgrow("slow", after=16)),
    "quick kill": Scenario(automating.outgrow("quick", after=0)),
    "start-up": Scenario(automating.start_hungry),
    "full node": Scenario(automating.grow_on_a_full_node),
    "hpa": Scenario(automating.size_under_an_hpa),
}
VALUES = [each.values for each in SCENARIOS.values() if each.values]
