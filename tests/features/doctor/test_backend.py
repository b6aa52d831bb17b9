"""What `doctor` finds in a real Prometheus. Each namespace has one fault."""

import json
import re
import time

import httpx
import numpy as np
import pytest

from tests.cluster.client.helpers import unused_port, write_kubeconfig
from tests.cluster.snapshot.objects import Space, container
from tests.features.doctor.helpers import diagnose, run_doctor, text_of, with_status
from trimtab.usage.sources.prometheus.naming import CPU, MEMORY

# Ahead of the clock, since a pod cannot be made to look old.
END = (int(time.time()) // 3600 + 2) * 3600
HOURS = 12
TIMES = np.arange(END - HOURS * 3600, END + 1, 300) * 1000
OTHERS = (
    "container_start_time_seconds",
    "kube_pod_owner",
    "kube_pod_container_status_restarts_total",
)
FAULTS = {
    "healthy": {},
    "twice": {},
    "partial": {},
    "causes": {},
    "bare": {},
    "young": {"hours": 3},
    "coarse": {"step": 300},
    "sparse": {"step": 1200},
    "mixed": {"cluster": "a"},
}


@pytest.fixture(scope="module")
def spaces(api_server):
    made = {name: Space(api_server, f"doctor-{name}") for name in (*FAULTS, "unscraped")}
    for name, space in made.items():
        space.pod("web-0", space.controller("StatefulSet", "web"))
        if name in FAULTS:
            space.uses("web-0", 0.1, 100, **{"end": END, "hours": HOURS, **FAULTS[name]})
        if name in FAULTS and name != "bare":
            labels = {"namespace": space.name, "pod": "web-0", "container": "app"}
            space.series += [(metric, labels, TIMES, 1) for metric in OTHERS]
    made["twice"].uses("web-0", 0.1, 100, end=END, service="old-kubelet")
    made["mixed"].uses("web-0", 2, 100, end=END, cluster="b")
    made["partial"].pod("lost", spec={"nodeName": "node-2"})
    made["partial"].pod("waiting", None, container(), phase="Pending")
    sandbox = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runsc"}
    api_server.kubectl(
        "apply", "-f", "-", stdin=json.dumps(sandbox | {"metadata": {"name": "gvisor"}})
    )
    made["causes"].pod("boxed", spec={"runtimeClassName": "gvisor"})
    made["causes"].pod("half")
    half = {"namespace": "doctor-causes", "pod": "half", "container": "app"}
    made["causes"].series.append((MEMORY, half, TIMES, 1))
    return made


@pytest.fixture(scope="module")
def url(spaces, _servers):
    with _servers.prometheus_with(s for space in spaces.values() for s in space.series) as server:
        yield server.url


@pytest.fixture
def examine(api_server, url):
    def examine(name, *more):
        flags = ("-n", f"doctor-{name}", "--prometheus", url, "--at", END, "--history", f"{HOURS}h")
        return diagnose(api_server.kubeconfig, *flags, *more)

    return examine


def test_a_healthy_set_up_passes_every_check_with_few_requests(examine, url):
    def requests():
        page = httpx.get(f"{url}/metrics").text
        return sum(map(int, re.findall(r'http_requests_total\{.*"/api/.*\} (\d+)', page)))

    before = requests()
    checks = examine("healthy")
    assert with_status(checks, "ok") == checks.keys()
    assert 0 < requests() - before <= 9
    assert checks["read-method"]["message"] == "Remote read."
    assert checks["scrape-interval"]["message"] == "A sample every 30s."


@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("twice", "duplicates", "1 of 1 containers have several series, which differ in service"),
        (
            "partial",
            "coverage",
            r"1 of 2 .* doctor-partial/lost/app: the kubelet of node node-2 seems not to be",
        ),
        ("bare", "other-metrics", "3 of 3 .* kube_pod_owner: .* Run kube-state-metrics"),
        ("young", "retention", "about (3h|3h.m|2h5.m) of the window's 12h"),
        ("coarse", "scrape-interval", "every 5m hides short peaks"),
    ],
)
def test_a_flaw_that_recommend_can_bear_is_a_warning(examine, name, check, words):
    checks = examine(name)
    assert checks.keys() - with_status(checks, "ok") == with_status(checks, "warning") == {check}
    assert re.search(words, text_of(checks[check]))


@pytest.mark.parametrize(
    ("name", "check", "words", "fix"),
    [
        ("mixed", "clusters", "'a', 'b'.*--cluster-label", ("--cluster-label", "cluster=b")),
        ("sparse", "scrape-interval", "every 20m gives no CPU rates", None),
    ],
)
def test_a_fault_that_stops_recommend_fails(examine, name, check, words, fix):
    checks = examine(name)
    assert with_status(checks, "failed") == {check}
    assert re.search(words, text_of(checks[check]))
    if fix:
        assert not with_status(examine(name, *fix), "failed")


def test_unknown_labels_are_listed_until_they_are_named(examine, prometheus_with):
    labels = {"namespace": "doctor-healthy", "instance_of": "web-0", "container": "app"}
    server = prometheus_with((metric, labels, TIMES, 1) for metric in (CPU, MEMORY))
    checks = examine("healthy", "--prometheus", server.url)
    assert with_status(checks, "failed") == {"labels"}
    assert "instance_of" in checks["labels"]["message"]
    assert checks["labels"]["fix"] == "Name them like --label-name pod=LABEL."
    named = examine("healthy", "--prometheus", server.url, "--label-name", "pod=instance_of")
    assert {"labels", "coverage"} <= with_status(named, "ok")


def test_a_backend_without_usage_fails(api_server, spaces, prometheus_with):
    flags = ("-n", "doctor-unscraped", "--at", END, "--prometheus", prometheus_with([]).url)
    checks = diagnose(api_server.kubeconfig, *flags)
    assert with_status(checks, "failed") == {"usage-metrics", "coverage"}
    assert "container_cpu_usage_seconds_total" in text_of(checks["usage-metrics"])


def test_a_pod_too_new_to_have_samples_is_named_but_no_fault(examine):
    coverage = examine("partial", "--at", END - 3 * 3600)["coverage"]
    assert coverage["status"] == "ok"
    assert "doctor-partial/lost/app: the pod has just started" in text_of(coverage)
    assert "doctor-partial/waiting/app: the pod is not running yet" in text_of(coverage)


def test_each_cause_of_missing_series_comes_with_its_fix(examine):
    coverage = examine("causes")["coverage"]
    assert coverage["status"] == "warning"
    assert sorted(coverage["details"]) == [
        "doctor-causes/boxed/app: the runtime class gvisor hides containers from cAdvisor",
        "doctor-causes/half/app: the metrics have the container, but no CPU for it",
    ]
    assert "/metrics/resource" in coverage["fix"] and "usage-metrics" in coverage["fix"]


def test_a_wrong_address_fails_the_backend_alone(examine, url):
    for address in (f"{url}/wrong", f"http://127.0.0.1:{unused_port()}"):
        checks = examine("healthy", "--prometheus", address)
        assert with_status(checks, "failed") == {"store"}
        assert "Check the address" in checks["store"]["fix"]


def test_the_backend_is_checked_without_a_cluster(url, tmp_path):
    flags = ("--prometheus", url, "--at", END, "-n", "doctor-healthy")
    closed = {"server": f"http://127.0.0.1:{unused_port()}"}
    for name, path in (
        ("kubeconfig", tmp_path / "absent"),
        ("connection", write_kubeconfig(tmp_path / "config", closed)),
    ):
        checks = diagnose(path, *flags)
        assert with_status(checks, "failed") == {name}
        assert {"store", "labels"} <= with_status(checks, "ok")


def test_the_table_fits_80_columns(api_server, url):
    flags = ("-n", "doctor-bare,doctor-partial,doctor-young", "--prometheus", url, "--at", END)
    lines = run_doctor(api_server.kubeconfig, *flags).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[-1] == "trimtab recommend can work, with 2 warnings."
