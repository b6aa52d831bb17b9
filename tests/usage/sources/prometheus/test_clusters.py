"""Only this cluster's series are read from a shared backend. Each namespace is one case."""

import pytest

from tests.support import history
from tests.support.history import END, MI
from tests.usage.sources.prometheus import database
from tests.usage.sources.prometheus.database import (
    BUSY,
    IDLE,
    NODE,
    START,
    assert_busy,
    digest,
    made_up_uid,
    owner,
    usage,
)
from tests.usage.sources.prometheus.shop import notes
from trimtab import InputError
from trimtab.base.times import HOUR

pytestmark = pytest.mark.lab

THEIRS = made_up_uid("theirs")
OUR_WEB, THEIR_WEB = "db-7d9f8b6c5d-x2k4q", "db-7d9f8b6c5d-m8z7w"
HALF = END - 3 * HOUR
REGION = "topology_kubernetes_io_region"


def same_pod_twice(ns, ours, theirs):
    return [*usage(ns, BUSY, **ours), *usage(ns, IDLE, **theirs)]


def by_uid(ours, theirs):
    return lambda ns, uid: same_pod_twice(ns, {"uid": uid} | ours, {"uid": THEIRS} | theirs)


def workloads(**theirs):
    ours = {"pod": OUR_WEB, "site": "z"}
    return lambda ns, uid: same_pod_twice(
        ns, ours | {"uid": uid}, {"pod": THEIR_WEB, "uid": THEIRS, "site": "a"} | theirs
    )


# The series, and what selects ours.
MIXED = {
    "env": (by_uid({"env": "prod"}, {"env": "dev"}), 'env="prod"'),
    "known-label": (by_uid({"cluster": "b"}, {"cluster": "a"}), 'cluster="b"'),
    "theirs-bare": (by_uid({"site": "z"}, {}), 'site="z"'),
    "ours-bare": (by_uid({}, {"aaa": "a", "instance": "1"}), 'aaa=""'),
    "ended": (by_uid({"env": "prod"}, {"env": "dev", "end": HALF}), 'env="prod"'),
    "web": (workloads(), 'site="z"'),
    "web-ended": (workloads(end=HALF), 'site="z"'),
    "nodes": (
        lambda ns, _: same_pod_twice(
            ns, {"env": "p", "node": NODE}, {"env": "d", "node": "elsewhere"}
        ),
        'env="p"',
    ),
    "alike": (
        lambda ns, _: [
            *usage(ns, BUSY, site="z", instance=NODE),
            *usage(ns, (2.2, 5000 * MI), site="a", instance="elsewhere"),
        ],
        'site="z"',
    ),
    "container-ids": (
        lambda ns, _: same_pod_twice(
            ns, {"env": "p", "name": digest(ns)}, {"env": "d", "name": digest("")}
        ),
        'env="p"',
    ),
    "state-uids": (
        lambda ns, uid: [
            *same_pod_twice(ns, {"env": "p"}, {"env": "d"}),
            *owner(ns, uid, env="p"),
            *owner(ns, THEIRS, env="d"),
        ],
        'env="p"',
    ),
    "pairs": (
        lambda ns, uid: [
            series
            for replica in "01"
            for series in by_uid({"env": "p", "ha": replica}, {"env": "d", "ha": replica})(ns, uid)
        ],
        'env="p"',
    ),
    "jobs": (
        lambda ns, uid: [*by_uid({}, {"job": "federate"})(ns, uid), *owner(ns, uid)],
        'job!~"federate"',
    ),
    "three": (
        lambda ns, uid: [
            *by_uid({"env": "p", "area": "eu"}, {"env": "d", "area": "eu"})(ns, uid),
            *usage(ns, IDLE, uid=made_up_uid("third"), env="p", area="us"),
        ],
        'area="eu",env="p"',
    ),
}
OURS_ALONE = {
    "replicas": lambda ns, uid: [s for n in "01" for s in usage(ns, BUSY, uid=uid, replica=n)],
    "bare-replicas": lambda ns, _: [s for n in "01" for s in usage(ns, BUSY, replica=n)],
    "two-jobs": lambda ns, uid: [*usage(ns, BUSY, uid=uid), *usage(ns, BUSY, job="resource")],
    "new-label": lambda ns, uid: [
        *usage(ns, BUSY, uid=uid, end=HALF),
        *usage(ns, BUSY, uid=uid, start=HALF, cluster="prod"),
    ],
    "long-node-name": lambda ns, _: usage(ns, BUSY, node=f"{NODE}.ec2.internal"),
    "new-moved": lambda ns, _: history.once(
        [
            *usage(ns, BUSY, end=HALF, node=NODE),
            *usage(ns, BUSY, start=HALF, end=END - HOUR, node="other"),
            *usage(ns, BUSY, start=END - HOUR, node=NODE),
        ]
    ),
    "young-pod": lambda ns, uid: [
        *usage(ns, BUSY, uid=THEIRS, end=HALF, node="gone", scraper="old"),
        *usage(ns, BUSY, uid=uid, start=HALF, node=NODE, scraper="new"),
    ],
}
REFUSED = {
    "no-evidence": (
        lambda ns, _: same_pod_twice(ns, {"env": "p"}, {"env": "d"}),
        "env is one of 'd', 'p'",
    ),
    "no-label": (by_uid({}, {"instance": "elsewhere"}), "two pods .* differ only in instance"),
    "instances": (
        lambda ns, _: same_pod_twice(ns, {"instance": NODE}, {"instance": "elsewhere"}),
        "two pods .* differ only in instance",
    ),
    "new-regions": (by_uid({REGION: "eu"}, {REGION: "us"}), f"two pods .* only in {REGION}"),
    "new-nodes": (
        lambda ns, _: same_pod_twice(ns, {"node": NODE}, {"node": "elsewhere"}),
        "two pods .* differ only in node",
    ),
    "only-theirs": (lambda ns, _: usage(ns, IDLE, uid=THEIRS), "another cluster.* another UID"),
    "web-only-theirs": (
        lambda ns, _: usage(ns, IDLE, uid=THEIRS, pod=THEIR_WEB, node="elsewhere"),
        "another cluster: it has other pods",
    ),
}


def removed_pool(ns, uid):
    """A pod ran beside ours on a node whose labels no other node has."""
    web = {"workload": "Deployment/db"}
    return history.once(
        [
            *usage(ns, BUSY, pod=OUR_WEB, uid=uid),
            *usage(ns, (1, 7000 * MI), pod=THEIR_WEB, uid=THEIRS, end=HALF, gpu="true"),
            *owner(ns, uid, pod=OUR_WEB, **web),
            *owner(ns, THEIRS, pod=THEIR_WEB, **web),
        ]
    )


def finished_pods(ns, spans):
    """Pods that are gone, one for each value of `env`."""
    series = []
    for (env, (start, end)), pod in zip(spans.items(), (OUR_WEB, THEIR_WEB), strict=True):
        uid, times = made_up_uid(pod), history.scrapes(start, end)
        series += usage(ns, BUSY, pod=pod, uid=uid, start=start, end=end, env=env)
        series += history.owners(ns, pod, times, "Deployment/db", uid=uid, labels={"env": env})
    return series


@pytest.fixture(scope="module")
def scan(_servers, api_server):
    cases = {name: case for name, (case, _) in (MIXED | REFUSED).items()} | OURS_ALONE
    cases["leftover"] = by_uid({"node": NODE}, {"node": NODE})
    cases |= {
        "web-pool": removed_pool,
        "alone": lambda ns, uid: usage(ns, BUSY, uid=uid, env="prod"),
    }
    series = []
    for name, case in cases.items():
        web = ("Deployment/db", OUR_WEB) if name.startswith("web") else ()
        since = HALF if name == "young-pod" else END if name.startswith("new-") else START
        series += case(
            f"mix-{name}", database.publish(api_server, f"mix-{name}", *web, since=since)
        )
    for name, spans in {
        "mix-resting": {"p": (START, END - HOUR), "d": (START, END - HOUR)},
        "mix-relabelled": {"p": (START, HALF + HOUR), "d": (HALF + HOUR, END)},
    }.items():
        api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        api_server.create(history.manifest(name, "Deployment/db"))
        series += finished_pods(name, spans)
    with _servers.prometheus_with(series) as backend:

        def scan(*names, **options):
            namespaces = [f"mix-{name}" for name in names]
            return database.scan(
                api_server, prometheus=backend.url, namespace=namespaces, **options
            )

        yield scan


@pytest.mark.parametrize("name", MIXED)
def test_only_this_clusters_series_are_read(scan, name):
    report = scan(name)
    assert_busy(report, f"mix-{name}")
    assert MIXED[name][1] in notes(report)["other-clusters"]


@pytest.mark.parametrize("name", OURS_ALONE)
def test_this_clusters_own_series_are_all_read_and_counted_once(scan, name):
    report = scan(name)
    assert_busy(report, f"mix-{name}")
    assert "other-clusters" not in notes(report)


def test_a_pod_that_runs_on_after_its_deletion_is_no_other_cluster(scan):
    assert scan("leftover").containers[0].usage.memory_max == BUSY[1]


def test_a_removed_node_pool_is_no_other_cluster(scan):
    assert scan("web-pool").containers[0].usage.memory_max == 7000 * MI


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_told_apart_is_refused(scan, name):
    with pytest.raises(InputError, match=REFUSED[name][1]):
        scan(name)


def test_two_clusters_are_noticed_while_no_pod_runs(scan):
    assert_busy(scan("relabelled"), "mix-relabelled")
    with pytest.raises(InputError, match="env is one of 'd', 'p'"):
        scan("resting")


def test_the_wrong_clusters_label_is_refused(scan):
    with pytest.raises(InputError, match="describes another cluster"):
        scan("env", cluster_label="env=dev")


@pytest.mark.parametrize("method", ["remote-read", "query"])
def test_an_overlap_in_a_namespace_that_was_not_sampled_names_the_flag(scan, monkeypatch, method):
    monkeypatch.setattr("trimtab.usage.sources.prometheus.cluster_filter._SAMPLED_PODS", 1)
    with pytest.raises(InputError, match="--cluster-label env=prod"):
        scan("alone", "ended", read_method=method)
    assert_busy(scan("alone", "ended", cluster_label="env=prod", read_method=method), "mix-ended")


def test_the_cache_follows_the_choice(scan, tmp_path):
    for _ in range(2):
        assert_busy(scan("env", cache=True, cache_dir=tmp_path), "mix-env")
    files = set(tmp_path.rglob("*"))
    scan("env", cache=True, cache_dir=tmp_path, cluster_label="env=prod")
    assert set(tmp_path.rglob("*")) == files
