"""`--within-requests` in each form of the gate, and across in-place resizes."""

import json
import time

import pytest

import trimtab
from tests.features.gate.test_interruptions import shop  # noqa: F401 (a fixture)
from tests.lab.kubelab.common import wait_for
from trimtab.base.resources import MI, Amounts
from trimtab.base.times import SECOND
from trimtab.features.gate.logic.requests import RequestHistory
from trimtab.features.gate.logic.verdict import PassCriteria, judge
from trimtab.features.gate.model import UsageAtRequest
from trimtab.features.gate.readers import pods

# The sampler is meant to outlive the command that starts it.
pytestmark = pytest.mark.filterwarnings("ignore:subprocess .* is still running:ResourceWarning")
OVER = "container dns-1/dns is using 200m of CPU, over its request of 100m"


@pytest.fixture
def over_its_request(cluster, monkeypatch):
    monkeypatch.setattr(pods, "STATUS_DELAY_SECONDS", 0)
    container = {"name": "dns", "resources": {"requests": {"cpu": "100m"}}}
    pod = {
        "metadata": {"namespace": "kube-system", "name": "dns-1", "uid": "u"},
        "spec": {"nodeName": "n1", "containers": [container]},
    }
    cluster.api.replies["/api/v1/namespaces/kube-system/pods"]["items"].append(pod)


def test_run_needs_no_file(over_its_request, run):
    done = run("gate", "run", "--within-requests", "true")
    assert done.status == 1 and OVER in done.err and "no memory request" in done.err


def test_gather_checks_the_requests_if_start_was_asked_to(over_its_request, run):
    assert run("gate", "start", "--within-requests").status == 0
    done = run("gate", "gather")
    assert done.status == 1 and OVER in done.err


def test_a_block_raises(over_its_request):
    with pytest.raises(trimtab.BudgetError, match=OVER), trimtab.gate(within_requests=True):
        pass


@pytest.mark.parametrize(
    ("resource", "requests", "readings", "expected"),
    [
        ("memory", (8, 2), {0: 7, 101: 1}, (7, 8)),  # it shrank in time
        ("memory", (8, 2), {0: 7, 101: 3}, (3, 2)),
        ("memory", (2, 8), {0: 3, 101: 7}, (3, 2)),  # it was raised too late
        ("cpu", (8, 2), {110: 7, 130: 1}, (7, 8)),  # the first rate began before the resize
    ],
)
def test_a_reading_is_held_to_the_request_of_its_time(resource, requests, readings, expected):
    history = RequestHistory(Amounts(**{resource: requests[0]}))
    history.add(100 * SECOND, Amounts(**{resource: requests[1]}))
    timed = [(seconds * SECOND, used) for seconds, used in readings.items()]
    assert history.usage_at_request(resource, timed) == UsageAtRequest(*expected)


def resize(shop, memory):  # noqa: F811
    container = {"name": "app", "resources": {"requests": {"memory": memory}}}
    patch = json.dumps({"spec": {"containers": [container]}})
    shop.kubectl("patch", "pod", "web", "--subresource=resize", "-p", patch)


def checked(summary):
    judged = judge(summary, PassCriteria(within_requests=True))
    return judged.verdict, [each.limit / MI for each in judged.comparisons]


def test_a_resize_below_the_usage_fails(shop):  # noqa: F811
    shop.pod("web")
    shop.status("web", containerStatuses=[running("32Mi")])
    with shop.gate() as gate:
        resize(shop, "8Mi")
        wait_for(
            "the watch", lambda: gate.so_far().containers[0].requests.memory == 8 * MI, step=0.05
        )
        time.sleep(0.01)  # so that the last reading is later than the resize
        assert checked(gate.finish()) == ("failed", [8])


def test_a_resize_that_the_kubelet_refused_does_not_count(shop):  # noqa: F811
    shop.pod("web")
    shop.status("web", containerStatuses=[running("32Mi")])
    resize(shop, "60Mi")
    refused = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    shop.status("web", conditions=[refused])
    with shop.gate() as gate:
        assert checked(gate.finish()) == ("passed", [32])


def running(memory):
    return {"name": "app", "state": {"running": {}}, "resources": {"requests": {"memory": memory}}}
