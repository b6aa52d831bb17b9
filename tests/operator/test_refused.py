"""Tests what an operator shows while its metrics store refuses it."""

import contextlib

import pytest

from tests.operator.replicas import LEASE, Replica, eventually
from tests.support import faults

pytestmark = pytest.mark.lab


def test_a_refusal_is_in_the_log_the_status_and_the_metrics(cluster, prometheus, tmp_path):
    cluster.api.client.delete(LEASE)
    cluster.cluster_policy()
    with (
        faults.relay(prometheus.url, lambda _: faults.error(403, "Forbidden")) as relay,
        contextlib.closing(Replica(cluster, tmp_path / "one", f"--prometheus={relay.url}")) as it,
    ):
        eventually(lambda: cluster.reason("Sizing") == "StoreRefused")
        assert "403" in cluster.status()["Sizing"]["message"]
        assert "403" in it.logged("unsized", reason="StoreRefused", level="warning")[0]["message"]
        assert it.metric("store_refused") == 1
        assert it.metric("history_source", source="recording") is None

        relay.answer = faults.Request.forward
        eventually(lambda: it.metric("store_refused") == 0)
    cluster.api.client.delete(LEASE)
