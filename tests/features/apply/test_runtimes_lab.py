"""Advice for real JVM, Go and Node.js services, carried out on real kubelets, all at once."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.kubelab.common import wait_for
from tests.support import runtimes
from tests.support.runtimes import NAMESPACE, RuntimeService, deployment
from trimtab.base.resources import MI, parse_amount

ORDERS = 1000  # a batch, which allocates 16Mi
FIT = ("--limits=fit", "--observe=5s", "--yes")
HEAP_CEILING = 'jvm_memory_max_bytes{area="heap"}'


def everything(pods):
    """The large JVM has a node to itself, so that its old and its new pod fit side by side."""
    small = ("512Mi", "1Gi", "zone-2")
    return [
        runtimes.pre_touched_jvm("pretouched", pods, "zone-1"),
        deployment("flagless", pods["jvm"], "768Mi", "1536Mi", "zone-2", LIVE_MIB=200),
        deployment("roomy", pods["jvm"], "768Mi", "1536Mi", "zone-2", LIVE_MIB=50),
        deployment("go", pods["go"], *small, LIVE_MIB=60, GOMEMLIMIT="700MiB"),
        deployment(
            "node", pods["node"], *small, LIVE_MIB=60, NODE_OPTIONS="--max-old-space-size=512"
        ),
    ]


def status(pod):
    return pod["status"]["containerStatuses"][0]


def memory(pod, side):
    """Gives the request or limit that the kubelet has put in force."""
    return parse_amount("memory", status(pod)["resources"][side]["memory"])


def applied(service, *words):
    done = service.size("apply", *FIT, *words)
    assert done.status == 0, done.out + done.err
    return done


def restarted(service):
    """Ends the process, so that the runtime starts afresh under the limit that the pod has now."""
    before = service.pod()
    service.get("exit", before)

    def started_again():
        now = service.present_pods()[0]
        ended = status(now)["lastState"].get("terminated", {})
        assert not ended.get("exitCode"), service.logs(now)
        return status(now)["restartCount"] > status(before)["restartCount"] and status(now)["ready"]

    wait_for(f"{service.name} to start again", started_again, 180, 1)


def serves_its_load(service):
    """Has it allocate 1Gi, which is more than any advised heap, without a failure or a restart."""
    pod = service.pod()
    for _ in range(64):
        service.work(ORDERS, pod)
    assert "OutOfMemoryError" not in service.logs(pod)
    assert status(service.pod())["containerID"] == status(pod)["containerID"]
    return pod


def advice_of(strategy, service, folder):
    """Gives a strategy's memory request. KRR needs two hours, so the pod's samples are repeated."""
    working_set = service.samples("container_memory_working_set_bytes")
    rows = [
        f"{1_700_000_000 + 60 * n},{NAMESPACE},app,main,0.1,{amount:.0f}"
        for n, amount in enumerate(working_set * 60)
    ]
    file = folder / "usage.csv"
    file.write_text("\n".join(["time,namespace,workload,container,cpu,memory", *rows]))
    done = runtimes.trimtab("recommend", "--from", file, "--strategy", strategy, "-o", "json")
    return done.report["containers"][0]["recommended"]["requests"]["memory"]


def a_pre_touched_heap_is_halved_and_undo_restores_it(service, folder):
    before = service.template()
    others = [advice_of(strategy, service, folder) for strategy in ("krr", "vpa")]
    assert min(others) > 2048 * MI
    done = applied(service, "--resize-heap")
    service.scrape()
    pod = serves_its_load(service)
    assert status(pod)["restartCount"] == 0
    assert memory(pod, "requests") <= min(others) / 2
    assert 200 * MI < service.metric(HEAP_CEILING, pod) < memory(pod, "limits") <= 1536 * MI
    assert "-XX:+AlwaysPreTouch" in service.logs(pod)

    # The old pod's working set is still in the history, and must not bring the old size back.
    (row,) = service.size("recommend", "--limits=fit", "-o", "json").report["containers"]
    assert row["recommended"]["requests"]["memory"] <= min(others) / 2, row["notes"]
    assert row["recommended"]["limits"]["memory"] <= 1536 * MI, row["notes"]

    undone = service.trimtab("undo", re.search(r"this is run (\S+)", done.err)[1], "--yes")
    assert undone.status == 0, undone.out + undone.err
    assert service.template() == before
    service.lab.kubectl("rollout", "status", "-n", NAMESPACE, "deploy/pretouched", "--timeout=3m")
    assert service.metric(HEAP_CEILING, service.pod()) > 1900 * MI


def a_jvm_with_no_flags_starts_again_after_its_advice(service, _):
    # It sees the pod's limit, and takes a quarter of that less a survivor space.
    assert 360 * MI < service.metric(HEAP_CEILING, service.pod()) <= 384 * MI
    applied(service)
    restarted(service)
    serves_its_load(service)


def a_heap_that_follows_a_lowered_limit_holds_the_live_data(service, _):
    applied(service)
    restarted(service)
    pod = serves_its_load(service)
    assert memory(pod, "limits") < 1024 * MI
    assert 100 * MI < service.metric(HEAP_CEILING, pod) < 256 * MI


def survives_a_fitted_limit_and_then_a_resized_heap(service, stated_heap):
    applied(service)
    restarted(service)
    assert memory(serves_its_load(service), "limits") > stated_heap
    applied(service, "--resize-heap")
    assert memory(serves_its_load(service), "limits") < stated_heap


def go_keeps_a_limit_above_gomemlimit(service, _):
    survives_a_fitted_limit_and_then_a_resized_heap(service, 700 * MI)


def node_keeps_a_limit_above_its_old_space(service, _):
    survives_a_fitted_limit_and_then_a_resized_heap(service, 512 * MI)


SCENARIOS = {
    a_pre_touched_heap_is_halved_and_undo_restores_it: "pretouched",
    a_jvm_with_no_flags_starts_again_after_its_advice: "flagless",
    a_heap_that_follows_a_lowered_limit_holds_the_live_data: "roomy",
    go_keeps_a_limit_above_gomemlimit: "go",
    node_keeps_a_limit_above_its_old_space: "node",
}


def play(scenario, lab, folder):
    service = RuntimeService(lab, SCENARIOS[scenario])
    service.scrape()
    with service.under_load(ORDERS, pause=1):
        service.wait_for_history()
    scenario(service, folder)


@pytest.fixture(scope="module")
def played(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    pods = runtimes.build(folder)
    lab.kubectl("create", "namespace", NAMESPACE)
    try:
        lab.apply(*everything(pods))
        with ThreadPoolExecutor(len(SCENARIOS)) as threads:
            return {each: threads.submit(play, each, lab, folder) for each in SCENARIOS}
    finally:
        lab.kubectl("delete", "namespace", NAMESPACE, "--wait=false")
        for name in SCENARIOS.values():
            lab.stop_scraping(name)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_the_lab(played, scenario):
    played[scenario].result()
