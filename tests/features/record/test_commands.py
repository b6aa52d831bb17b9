"""Days of recording can't be waited for, so they are written, for a real API server's workload."""

import json
import time
from contextlib import closing

import platformdirs
import pytest

import trimtab
from tests.features.record.shop import KEY, TIES, steady
from tests.usage.live import fake
from trimtab.base.resources import MI
from trimtab.base.times import DAY, HOUR, SECOND
from trimtab.features.recommend.workflow import recorded
from trimtab.features.record.options import RecordOptions
from trimtab.features.record.workflow import record
from trimtab.usage.sources.recording.database import RecordingWriter, read_recording, recording_path

NAMESPACE = "recorded"
SAMPLES = 3 * 2880


@pytest.fixture
def cluster(api_server):
    """Its options. The account may not list Services, and so finds no Prometheus."""
    sizes = {"requests": {"cpu": "2", "memory": "2Gi"}}
    pod = {"containers": [{"name": "app", "image": "app", "resources": sizes}]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    rule = {"apiGroups": ["", "apps", "batch", "autoscaling"], "verbs": ["list"]}
    kinds = "pods deployments replicasets horizontalpodautoscalers limitranges resourcequotas"
    rbac = "rbac.authorization.k8s.io"

    def manifest(version, kind, name, **fields):
        metadata = {"namespace": NAMESPACE, "name": name}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    api_server.apply(
        manifest("v1", "Namespace", NAMESPACE),
        manifest("apps/v1", "Deployment", "web", spec=spec),
        manifest(f"{rbac}/v1", "Role", "reader", rules=[rule | {"resources": kinds.split()}]),
        manifest(
            f"{rbac}/v1",
            "RoleBinding",
            "reader",
            roleRef={"apiGroup": rbac, "kind": "Role", "name": "reader"},
            subjects=[{"kind": "ServiceAccount", "name": "reader", "namespace": NAMESPACE}],
        ),
    )
    now = int(time.time()) * SECOND
    path = recording_path(platformdirs.user_data_path("trimtab"), None, api_server.server)
    with closing(RecordingWriter(path)) as writer:
        key = KEY._replace(namespace=NAMESPACE)
        writer.add_samples((key, sample) for sample in steady(SAMPLES, start=now - 3 * DAY))
        writer.add_owners([tie._replace(namespace=NAMESPACE) for tie in TIES], [], now)
        writer.tidy(now)
    return {"kubeconfig": api_server.kubeconfig_for(NAMESPACE, "reader"), "namespace": NAMESPACE}


def codes(report):
    return {note.code for note in report.notes}


def test_every_strategy_sizes_from_the_raw_samples_of_a_pod_that_is_gone(cluster, monkeypatch):
    at = time.time() + 240  # crane has no answer for a workload under three minutes old
    for strategy in ("trimtab", "vpa", "krr", "crane"):
        report = trimtab.recommend(**cluster, strategy=strategy, at=at, min_history="1d")
        [row] = report.containers
        assert (report.cluster.source, report.complete) == ("recording", True)
        assert (row.usage.cpu_samples, row.usage.cpu_max) == (SAMPLES - 1, 0.25)
        assert row.usage.memory_max == 300 * MI + SAMPLES - 1
        assert 0.24 < row.recommended.requests.cpu < 0.4, strategy
        with monkeypatch.context() as patch:
            patch.setattr(recorded, "_POD_HOURS_AT_ONCE", 7)
            assert trimtab.recommend(
                **cluster, strategy=strategy, at=at, min_history="1d"
            ).containers == (row,)


def test_explain_and_backtest_use_it_and_say_so(cluster, tmp_path):
    words = ["--kubeconfig", cluster["kubeconfig"], "-n", NAMESPACE, "--history=3d"]
    words += ["--data-dir", platformdirs.user_data_path("trimtab").rename(tmp_path / "moved")]
    explained = fake.trimtab("explain", "deploy/web", "--recorded", *words)
    text = " ".join(explained.stdout.split())
    assert explained.returncode == 0 and "`trimtab record`" in text and "No Prometheus" not in text
    replayed = fake.trimtab("backtest", "--horizon=6h", "-ojson", *words)
    assert json.loads(replayed.stdout)["containers"][0]["comparisons"]
    assert replayed.returncode == 0 and "No Prometheus was found" in replayed.stderr


def test_an_old_recording_lowers_nothing_and_one_outside_the_window_is_none(cluster):
    report = trimtab.recommend(**cluster, at=time.time() + 2 * 86400)
    assert "recording-stopped" in codes(report)
    assert report.containers[0].recommended == report.containers[0].current
    with pytest.raises(trimtab.SourceError, match="run `trimtab record`"):
        trimtab.recommend(**cluster, at=time.time() + 20 * 86400, recorded=True)


def test_it_replaces_a_metrics_backend_that_was_found_but_cannot_be_reached(cluster, api_server):
    """The Service has no pods, so the API server has nowhere to send a query."""
    metadata = {"namespace": NAMESPACE, "name": "prometheus-operated"}
    metadata["labels"] = {"operated-prometheus": "true"}
    spec = {"ports": [{"name": "web", "port": 9090}]}
    api_server.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    options = cluster | {"kubeconfig": api_server.kubeconfig}
    try:
        report = trimtab.recommend(**options)
        with pytest.raises(trimtab.SourceError, match=r"(?s)prometheus-operated.*`trimtab record`"):
            trimtab.recommend(**options, data_dir=platformdirs.user_data_path("elsewhere"))
    finally:
        api_server.kubectl("delete", "service", "-n", NAMESPACE, metadata["name"])
    assert (report.cluster.source, report.containers[0].usage.cpu_max) == ("recording", 0.25)
    assert any("found or reached" in note.message for note in report.notes)


def test_a_metrics_backend_that_was_named_is_never_swapped_for_it(cluster):
    with pytest.raises(trimtab.SourceError, match="cannot reach"):
        trimtab.recommend(**cluster, prometheus="monitoring/absent:9090")
    with pytest.raises(trimtab.InputError, match="two sources"):
        trimtab.recommend(**cluster, prometheus="monitoring/absent:9090", recorded=True)


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("retention", "6m", "minutes"),
        ("interval", "5m", "misses peaks"),
        ("max_size", "2", "--max-size"),
        ("max_size", "2Mi", "--max-size"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_touched(option, value, cause):
    with pytest.raises(trimtab.InputError, match=cause):
        record(RecordOptions({option: value}), print)


def test_a_misspelt_namespace_is_refused(api_server):
    with pytest.raises(trimtab.InputError, match="no namespace absent"):
        record(RecordOptions({"kubeconfig": api_server.kubeconfig, "namespace": "absent"}), print)


def reading(name, ago):
    containers = [{"name": "app", "usage": {"cpu": "1", "memory": "1Gi"}}]
    metadata = {"namespace": "shop", "name": name}
    return [{"metadata": metadata, "timestamp": fake.stamp(ago), "containers": containers}]


def test_it_records_from_the_metrics_api_and_outlasts_an_outage_and_a_wrong_clock(tmp_path):
    def replies():
        yield reading("web", 20) + reading("from-the-future", -3600)
        api.behind = -365 * 86400
        yield reading("web", 10)
        api.behind = 0
        yield 503

    script, last, said = replies(), reading("web", 0), []
    with fake.serving() as api:
        api.replies = {fake.NODES: 403, fake.PODS: [], fake.POD_METRICS: lambda: next(script, last)}
        options = {"kubeconfig": api.kubeconfig(tmp_path), "data_dir": tmp_path}
        record(RecordOptions(options | {"interval": "1s", "duration": "3.9s"}), said.append)
    expected = ["from metrics.k8s.io", "had a fresh reading", "usage again", "2 samples were new"]
    assert all(words in line for words, line in zip(expected, said, strict=True)), said
    with read_recording(recording_path(tmp_path, None, api.url)) as reader:
        assert 15 * SECOND < reader.span().length < HOUR / 2


def test_a_run_of_one_round_keeps_to_the_retention(tmp_path):
    with fake.serving() as api:
        path = recording_path(tmp_path, None, api.url)
        with closing(RecordingWriter(path)) as writer:
            writer.add_samples([(KEY, *steady(1, start=int(time.time()) * SECOND - 40 * DAY))])
        api.replies = {fake.NODES: 403, fake.PODS: [], fake.POD_METRICS: reading("web", 0)}
        options = {"kubeconfig": api.kubeconfig(tmp_path), "data_dir": tmp_path}
        record(RecordOptions(options | {"duration": "1s"}), print)
    with read_recording(path) as reader:
        assert reader.span().length < HOUR
