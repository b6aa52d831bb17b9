"""Tests sizing passes over a recording that grows."""

import time
from contextlib import closing

from tests.features.record.shop import STEP, steady
from trimtab.base.times import HOUR
from trimtab.k8s.workloads import OomKill
from trimtab.operator.sizing import sources
from trimtab.usage.sources.recording.database import (
    RecordingReader,
    RecordingWriter,
    recording_path,
)
from trimtab.usage.sources.recording.model import SeriesKey


def test_only_new_samples_are_read(fleet, passes, tmp_path, monkeypatch):
    end = int(fleet.truth["end"]) * 1000
    shop = passes(namespace="shop", recorded=True, data_dir=tmp_path, at=end / 1000)
    [empty] = shop.size(refresh=True, only=["shop"])
    assert (shop.source(), empty.rows) == ("recording", {}) and "recorded" in empty.problem

    [workload, *_] = (each for each in empty.namespace.workloads if len(each.pods) > 1)
    name = workload.spec.containers[-1].name
    keys = [SeriesKey("shop", pod.name, name) for pod in workload.pods[:2]]
    samples = steady(30 * HOUR // STEP, start=end - 30 * HOUR)
    half = len(samples) - 200
    with closing(RecordingWriter(recording_path(tmp_path, shop.snapshot.uid, ""))) as writer:
        writer.add_samples((key, each) for key in keys for each in samples[:half])
        writer.tidy(samples[half].time)
        shop.restarted(at=samples[half].time / 1000).rows(refresh=True)
        writer.add_samples((key, each) for key in keys for each in samples[half:])
        late = OomKill(keys[0].pod, "uid", name, 77, end - 9 * HOUR, 2.0**29)
        writer.add_owners([], [("shop", late)], end)

    wanted, read, real = shop.recommended(), [], RecordingReader.samples
    row = wanted["shop", *workload.key, name]
    assert row.usage.cpu_max == 0.25 and row.usage.oom_kills

    def counted(*asked):
        read.extend(found := real(*asked))
        return found

    monkeypatch.setattr(RecordingReader, "samples", counted)
    assert shop.rows(refresh=True) == wanted
    assert 0 < len(read) < len(keys) * len(samples) / 5
    read.clear()
    assert shop.restarted().rows(refresh=False) == wanted
    assert not read


def test_the_search_for_a_prometheus_goes_on(fleet, passes, monkeypatch):
    monkeypatch.setattr(sources, "REDISCOVERY_SECONDS", 0)
    blind = passes(history="1h", kubeconfig=fleet.api.kubeconfig_for("shop", "latecomer"))
    assert blind.source() == "recording"
    grant = ("--clusterrole=cluster-admin", "--serviceaccount=shop:latecomer")
    fleet.api.kubectl("create", "clusterrolebinding", "latecomer", *grant)
    deadline = time.monotonic() + 60
    while blind.source() == "recording":
        assert time.monotonic() < deadline
        time.sleep(0.05)
