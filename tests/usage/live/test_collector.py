import threading

import pytest

from tests.lab.kubelab.common import wait_for
from tests.usage.live.fake import NODE_METRICS, NODES, node, node_metrics, summary, summary_path
from trimtab import Collector, InputError, LiveUsage, SourceError


@pytest.fixture
def collector(api, tmp_path):
    api.replies[NODES] = [node("a"), node("b")]
    return Collector(kubeconfig=api.kubeconfig(tmp_path), refresh="1s")


def test_a_round_is_one_metrics_call_and_readers_do_not_wait_for_it(api, collector):
    replies, hanging = [[node_metrics("a", cpu="250m", memory="1Gi")]], threading.Event()
    api.replies[NODE_METRICS] = lambda: replies.pop() if replies else hanging.set() or api.hang()
    with collector:
        assert hanging.wait(30)
        assert api.asked == [NODES, NODE_METRICS] * 2
        assert (collector.synced, collector.error) == (True, None)
        collector.nodes().clear()
        assert collector.nodes() == {"a": collector.node("a")}
        assert collector.node("a") == LiveUsage(0.25, 2**30, collector.node("a").time, stale=False)
        with pytest.raises(SourceError, match='unable to find node "b" in the collected metrics'):
            collector.node("b")
    assert "trimtab-collector" not in [each.name for each in threading.enumerate()]


def test_a_deleted_node_is_dropped_even_while_metrics_fail(api, collector):
    api.replies[NODE_METRICS] = [node_metrics(name, cpu="1") for name in "ab"]
    with collector:
        collector.wait_until_synced()
        api.replies |= {NODES: [node("a")], NODE_METRICS: 503}
        wait_for("the next round", lambda: "b" not in collector.nodes(), 30, 0.02)
        assert (collector.node("a").cpu, collector.node("a").memory) == (1, None)
        assert "503" in collector.error


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ({NODES: 403}, "403"),
        ({NODE_METRICS: 404}, "install or fix metrics-server"),
        ({NODE_METRICS: [node_metrics("a"), node_metrics("b", 600, cpu="1")]}, "no node had"),
    ],
)
def test_it_is_not_synced_without_a_real_reading_and_says_why(api, collector, replies, reason):
    api.replies |= replies
    with collector:
        wait_for("a round", lambda: collector.error or collector.nodes(), 30, 0.02)
        with pytest.raises(SourceError, match=f"(?s)unable to wait for .* sync: .*{reason}"):
            collector.wait_until_synced("0")
        assert not collector.synced


def test_a_selector_that_matches_nothing_is_named(api, tmp_path):
    api.replies |= {NODES: [], NODE_METRICS: []}
    with Collector(kubeconfig=api.kubeconfig(tmp_path), selector="pool=wbe") as collector:
        assert "pool=wbe" in wait_for("a round", lambda: collector.error, 30, 0.02)


def test_without_metrics_server_it_reads_the_kubelets(api, collector):
    api.replies[summary_path("a")] = summary("a")
    with collector:
        collector.wait_until_synced()
        assert collector.node("a").cpu == 0.5
        assert "Could not read b" in collector.error


def test_age_goes_by_the_clusters_clock(api, collector):
    api.behind = 3600
    api.replies[NODE_METRICS] = [node_metrics("a", 3600, cpu="1")]
    with collector:
        collector.wait_until_synced("20s")
        assert not collector.node("a").stale


def test_misuse_is_an_input_error(collector, tmp_path):
    with pytest.raises(InputError, match="`with` block"):
        collector.nodes()
    with pytest.raises(InputError, match="not a label selector"):
        Collector(selector="a b c")
    with pytest.raises(InputError, match="missing"), Collector(kubeconfig=tmp_path / "missing"):
        pass
