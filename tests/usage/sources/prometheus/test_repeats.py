"""Exporters such as OpenCost, which repeat a few series of kube-state-metrics, hide nothing."""

import pytest

from tests.support import history
from tests.support.history import END, MI
from tests.usage.sources.prometheus import database
from tests.usage.sources.prometheus.database import BUSY, START, assert_busy, usage
from trimtab.base.times import HOUR

pytestmark = pytest.mark.lab

LIVE, KILLED = "db-7d9f8b6c5d-x2k4q", "db-7d9f8b6c5d-m8z7w"


def exported(series, by):
    """As scraped without honor_labels."""
    for metric, labels, times, values in series:
        moved = {
            f"exported_{k}": labels[k] for k in ("namespace", "pod", "container") if k in labels
        }
        yield (
            metric,
            labels | moved | {"namespace": by, "pod": f"{by}-0", "container": by},
            times,
            values,
        )


def state(namespace, uid):
    times, earlier = history.scrapes(START, END), history.scrapes(START, END - 2 * HOUR)
    return history.once(
        [
            *history.owners(namespace, LIVE, times, "Deployment/db", uid=uid),
            *history.owners(namespace, KILLED, earlier, "Deployment/db"),
            *history.restarts(
                namespace, KILLED, earlier, {END - 3 * HOUR: "OOMKilled"}, limit=512 * MI
            ),
        ]
    )


def repeats(series):
    repeated = ("kube_pod_owner", "kube_pod_container_status_restarts_total")
    return [
        (m, labels | {"job": "opencost"}, *rest) for m, labels, *rest in series if m in repeated
    ]


CASES = {
    "none": lambda own, used: [*own, *used],
    "exported": lambda own, used: [*own, *used, *exported(repeats(own), "opencost")],
    "plain": lambda own, used: [*exported(own, "ksm"), *used, *repeats(own)],
    "all-exported": lambda own, used: [*exported(own, "ksm"), *exported(used, "cadvisor")],
    "usage": lambda own, used: [*own, *used, *exported(used[1:], "agent")],
}


@pytest.fixture(scope="module")
def backend(_servers, api_server):
    series = []
    for name, case in CASES.items():
        namespace = f"repeats-{name}"
        uid = database.publish(api_server, namespace, "Deployment/db", LIVE)
        series += case(state(namespace, uid), usage(namespace, BUSY, pod=LIVE, uid=uid))
    with _servers.prometheus_with(series) as server:
        yield server.url


@pytest.mark.parametrize("name", CASES)
def test_repeated_series_hide_no_oom_kill_and_no_usage(api_server, backend, name):
    report = database.scan(api_server, prometheus=backend, namespace=f"repeats-{name}")
    assert_busy(report, f"repeats-{name}")
    assert report.containers[0].usage.oom_kills == 1
