import json
import subprocess
import sys

import pytest

from tests.usage.live import fake
from tests.usage.live.fake import (
    NODE_METRICS,
    NODES,
    POD_METRICS,
    PODS,
    node,
    node_metrics,
    trimtab,
)
from trimtab.base.errors import InputError, SourceError
from trimtab.base.resources import Amounts
from trimtab.features.top.options import TopOptions
from trimtab.features.top.output import as_table
from trimtab.features.top.workflow import top

LONG = "ip-10-120-113-201.eu-central-1.compute.internal"


def pod(name, **containers):
    listed = [{"name": key, "resources": sizes} for key, sizes in containers.items()]
    spec = {"nodeName": "busy", "containers": listed}
    metadata = {"namespace": "shop", "name": name}
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Running"}}


def pod_metrics(name, **cores):
    listed = [{"name": k, "usage": {"cpu": cpu, "memory": "100Mi"}} for k, cpu in cores.items()]
    return {"metadata": pod(name)["metadata"], "timestamp": fake.stamp(), "containers": listed}


@pytest.fixture
def kubeconfig(api, tmp_path):
    sized = {"requests": {"cpu": "1", "memory": "4Gi"}, "limits": {"cpu": "2"}}
    api.replies = {
        NODES: [node(name) for name in ("busy", "stuck", "silent", LONG)],
        NODE_METRICS: [
            node_metrics("busy", cpu="1", memory="12Gi"),
            node_metrics("stuck", 600, cpu="1", memory="1Gi"),
            node_metrics(LONG, cpu="3900m"),
        ],
        PODS: [pod("whole", app=sized, proxy={}), pod("half", app=sized, proxy={}), pod("empty")],
        POD_METRICS: [
            pod_metrics("whole", app="200m", proxy="50000000n"),
            pod_metrics("half", proxy="50m"),
            pod_metrics("empty"),
        ],
    }
    return api.kubeconfig(tmp_path)


def once(kind, kubeconfig, **options):
    return top(kind, TopOptions({"kubeconfig": kubeconfig, **options}), lambda _: False)


def test_the_table_of_nodes_fits_80_columns_and_shows_what_is_not_known(kubeconfig):
    result = once("nodes", kubeconfig)
    lines = as_table(result, width=80, color=False).splitlines()
    assert max(map(len, lines)) <= 80
    rows = [" ".join(line.split()) for line in lines]
    assert rows[1] == "busy 1 ██░··· 25% 2 4 12Gi ████·· 75% 8Gi 16Gi"
    assert rows[2:5] == [LONG, "3.9 ██████ 98% 0m 4 ? 0Mi 16Gi", "silent ? 0m 4 ? 0Mi 16Gi"]
    assert rows[5].startswith("stuck stale: last read 10m")
    assert as_table(result, width=80, color=False, height=9).count("\n") == 9


def test_json_has_no_figure_for_a_stale_node_and_the_status_says_so(kubeconfig):
    done = trimtab("top", "no", "--kubeconfig", kubeconfig, "-ojson", "--sort-by=cpu")
    usage = {row["name"]: row["usage"] for row in json.loads(done.stdout)["items"]}
    assert list(usage) == [LONG, "busy", "silent", "stuck"]
    assert (usage["silent"], usage["stuck"]["cpu"], usage["stuck"]["stale"]) == (None, None, True)
    assert done.returncode == 3 and "stuck" in done.stderr and "silent" in done.stderr


def test_a_pod_is_the_sum_of_all_its_running_containers_or_unknown(kubeconfig):
    result = once("pods", kubeconfig)
    empty, half, whole = result.items
    assert (empty.usage, half.usage, result.complete) == (None, None, True)
    assert (whole.usage.cpu, whole.usage.memory) == (0.25, 200 * 2**20)
    assert (whole.requests.cpu, whole.limits.cpu) == (1, None)


def test_requests_are_unknown_without_permission_to_list_pods(api, kubeconfig):
    api.replies[PODS] = 403
    result = once("nodes", kubeconfig, names=["busy"])
    assert [row.requests for row in result.items] == [Amounts()]
    assert result.complete and "`list` on pods" in result.notes[0].message
    with pytest.raises(SourceError, match="-n"):
        once("pods", kubeconfig)


def test_a_watch_outlasts_a_failed_round(api, kubeconfig):
    shown = []

    def show(result):
        shown.append(result)
        api.replies[NODE_METRICS] = 503
        return len(shown) < 2

    top(
        "nodes",
        TopOptions({"kubeconfig": kubeconfig, "names": "busy", "watch": True, "refresh": "1s"}),
        show,
    )
    assert [result.complete for result in shown] == [True, False]
    assert shown[1].items == shown[0].items and "503" in shown[1].notes[0].message


def test_a_watch_ends_when_its_reader_goes(kubeconfig):
    command = [sys.executable, "-m", "trimtab", "top", "pods", "-w", "--refresh=1s", "-ojson"]
    with subprocess.Popen([*command, "--kubeconfig", kubeconfig], stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(watch.stdout.readline())["kind"] == "pods"
            watch.stdout.close()
            assert watch.wait(30) == 0
        finally:
            watch.kill()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"names": ["absent"]}, "found no pod absent"),
        ({"namespace": ""}, "not a namespace's name"),
        ({"selector": "a b"}, "--selector"),
        ({"refresh": "10ms"}, "--refresh"),
        ({"kubelet_port": "0"}, "--kubelet-port"),
    ],
)
def test_wrong_input_names_its_cause(kubeconfig, options, cause):
    with pytest.raises(InputError, match=cause):
        once("pods", kubeconfig, **options)
