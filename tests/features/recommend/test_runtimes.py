"""`recommend --limits fit` sizes JVM, Go and Node.js containers by their heap, on real servers."""

import base64
import functools
import json
import subprocess
import sys
import zlib

import numpy as np
import pytest

from tests.support import history
from tests.support.history import END, MI
from trimtab.base.times import HOUR, MINUTE

NAMESPACE, PASSWORD, LIMIT = "runtimes", "hunter2", 3072
TIMES = history.scrapes(END - 3 * HOUR, END, MINUTE)
PAUSES = (TIMES - TIMES[0]) / 1000 * 0.001 / MI  # the amounts below are multiplied by MI
FROM_SECRET = {"secretRef": {"name": "vault"}}
FROM_SHARED = {"configMapRef": {"name": "shared"}}
SHARED = {"NODE_ENV": "production", "JAVA_OPTS": f"-Xmx900m -Dkey={PASSWORD}"}
JAVA = ["java", "-jar", "app.jar"]


def jvm(heap, live=200):
    old = {"area": "heap", "id": "G1 Old Gen"}
    return [
        ("jvm_memory_used_bytes", old, 280),
        ("jvm_memory_committed_bytes", old, 300),
        ("jvm_memory_max_bytes", old, heap),
        ("jvm_gc_live_data_size_bytes", {}, live and live - np.arange(len(TIMES)) // 20 % 2),
        ("jvm_gc_pause_seconds_sum", {}, PAUSES),
    ]


def go(ceiling=2**63 / MI):
    return [
        ("go_memstats_heap_inuse_bytes", {}, 190),
        ("go_memstats_heap_sys_bytes", {}, 380),
        ("go_memstats_next_gc_bytes", {}, 200),
        ("go_gc_gogc_percent", {}, 100 / MI),
        ("go_gc_gomemlimit_bytes", {}, ceiling),
        ("go_gc_duration_seconds_sum", {}, PAUSES),
    ]


NODE = [
    ("nodejs_heap_size_used_bytes", {}, 150),
    ("nodejs_heap_size_total_bytes", {}, 300),
    ("nodejs_gc_duration_seconds_sum", {}, PAUSES),
]


def env(**variables):
    return {
        "env": [
            {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
            for name, value in variables.items()
        ]
    }


# Each is a container's fields and its runtime's metrics. It also runs without them, as NAME-bare.
STATED = {
    "xmx": (env(JAVA_OPTS=f"-Dkey={PASSWORD} -Xmx900m"), jvm(900)),
    "gomemlimit": (env(GOMEMLIMIT="700MiB"), go(700)),
    "old-space": ({"command": ["node", "--max-old-space-size=512", "app.js"]}, NODE),
    "large-old-space": (env(NODE_OPTIONS="--max-old-space-size=2048"), NODE),
}
HIDDEN = {
    "twice": (
        {"command": ["java", "-Xmx1g", "Main"], **env(JAVA_TOOL_OPTIONS="-Xmx2g")},
        jvm(1024),
    ),
    "secret": (env(JAVA_OPTS={"secretKeyRef": {"name": "vault", "key": "options"}}), jvm(900)),
    "script": ({"image": "eclipse-temurin:21", "command": ["/start.sh"]}, jvm(900)),
}
ORDINARY = {
    "go": ({"command": ["/server"]}, go()),
    "go-with-secret": ({"envFrom": [FROM_SECRET], **env(GOMAXPROCS="2")}, go()),
    "go-by-script": ({"command": ["/start.sh"], **env(GOMAXPROCS="2")}, go()),
    "nginx": ({"image": "nginx:1.27", "envFrom": [FROM_SECRET, FROM_SHARED]}, []),
    "python": ({"command": ["/start.sh"], "envFrom": [FROM_SECRET]}, []),
    "gunicorn": ({"command": ["gunicorn", "app:app"], "envFrom": [FROM_SHARED]}, []),
}
OTHERS = {
    "no-flags": ({"command": JAVA}, jvm(LIMIT / 4)),
    "zero": (env(JAVA_OPTS="-Xmx900m"), jvm(900, live=0)),
    "node-by-script": ({"command": ["/start.sh"]}, NODE),
    "node-with-secret": ({"envFrom": [FROM_SECRET]}, NODE),
    "node-with-config": ({"envFrom": [{"configMapRef": {"name": "settings"}}]}, NODE),
    "config-map": ({"envFrom": [FROM_SHARED]}, jvm(900)),
}


def both(names):
    return [name + suffix for name in names for suffix in ("", "-bare")]


def publish(api, name, fields, metrics):
    """Creates a Deployment whose working set is 400Mi, and returns its series."""
    resources = {"requests": {"cpu": "100m", "memory": "2Gi"}, "limits": {"memory": f"{LIMIT}Mi"}}
    manifest = history.manifest(NAMESPACE, f"Deployment/{name}", resources=resources)
    manifest["spec"]["template"]["spec"]["containers"][0] |= fields
    api.create(manifest)
    pod = f"{name}-7d9f8c6b54-x2x4z"
    target = {"namespace": NAMESPACE, "pod": pod, "container": "app", "instance": pod}
    return [
        *history.owners(NAMESPACE, pod, TIMES, f"Deployment/{name}"),
        *history.container(NAMESPACE, pod, TIMES, cores=0.09, memory=400 * MI),
        *(
            (metric, target | labels, TIMES, np.broadcast_to(amount * float(MI), TIMES.shape))
            for metric, labels, amount in metrics
        ),
    ]


@pytest.fixture(scope="module")
def trimtab(_servers, api_server, tmp_path_factory):
    """Runs a command with `--limits fit`, and returns all that it prints."""
    api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    metadata = {"namespace": NAMESPACE, "name": "shared"}
    api_server.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": SHARED}
    )
    series = []
    for name, (fields, metrics) in (STATED | HIDDEN | ORDINARY | OTHERS).items():
        series += publish(api_server, name, fields, metrics)
        series += publish(api_server, f"{name}-bare", fields, [])
    with _servers.prometheus_with(series) as store:

        @functools.cache
        def run(*arguments, kubeconfig=api_server.kubeconfig):
            command = [sys.executable, "-m", "trimtab", *arguments, "-n", NAMESPACE]
            command += ["--kubeconfig", kubeconfig, "--prometheus", store.url]
            command += ["--at", str(END // 1000), "--history", "3h"]
            command += ["--min-history", "1h", "--limits", "fit"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
            assert PASSWORD not in done.stdout + done.stderr
            return done.stdout

        yield run


def rows(trimtab, *flags):
    report = json.loads(trimtab("recommend", "-o", "json", *flags))
    return {row["workload"]: row for row in report["containers"]}


def memory(row):
    return tuple(row["recommended"][side]["memory"] / MI for side in ("requests", "limits"))


def said(row):
    return " ".join(note["message"] for note in row["notes"])


EITHER_WAY = pytest.mark.parametrize("flags", [(), ("--resize-heap",)], ids=["kept", "resized"])


@EITHER_WAY
def test_a_jvm_without_flags_keeps_a_limit_whose_heap_holds_its_live_data(trimtab, flags):
    _, limit = memory(rows(trimtab, *flags)["no-flags"])
    assert 2.5 * 200 <= limit / 4 < LIMIT / 4


@pytest.mark.parametrize(("name", "heap"), [("xmx", 900), ("gomemlimit", 700), ("old-space", 512)])
def test_a_limit_stays_above_a_stated_heap_and_its_overhead(trimtab, name, heap):
    row = rows(trimtab)[name]
    assert heap * 1.1 < memory(row)[1] < LIMIT
    assert not row["heap"]["changes"]


@EITHER_WAY
@pytest.mark.parametrize("name", [*STATED, "no-flags"])
def test_without_live_data_the_limit_stays_and_the_metric_is_named(trimtab, flags, name):
    row = rows(trimtab, *flags)[f"{name}-bare"]
    assert (memory(row)[1], row["heap"]["changes"]) == (LIMIT, [])
    assert "_bytes" in said(row)


@EITHER_WAY
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "two places") for name in both(["twice"])),
        *((name, "Secret vault") for name in [*both(["secret"]), "node-with-secret"]),
        *((name, "script") for name in [*both(["script"]), "node-by-script"]),
        ("zero", "reads 0"),
    ],
)
def test_an_unknown_heap_gives_no_cut_and_says_why(trimtab, flags, name, reason):
    row = rows(trimtab, *flags)[name]
    assert (memory(row), row["heap"]["changes"]) == ((2048, LIMIT), [])
    assert reason in said(row)


def test_an_unread_config_map_may_set_the_heap_that_only_metrics_show(trimtab, api_server):
    kubeconfig = api_server.kubeconfig_for(NAMESPACE, "reader")
    kubectl = functools.partial(api_server.kubectl, "-n", NAMESPACE, "create")
    kinds = "pods,deployments,replicasets,statefulsets,daemonsets,jobs,cronjobs,hpa"
    kubectl("role", "reader", "--verb=list", f"--resource={kinds},limitranges,resourcequotas")
    kubectl("rolebinding", "reader", "--role=reader", f"--serviceaccount={NAMESPACE}:reader")
    words = "recommend", "deploy/node-with-config", "-o", "json"
    [row] = json.loads(trimtab(*words, kubeconfig=kubeconfig))["containers"]
    assert memory(row) == (2048, LIMIT) and "ConfigMap settings" in said(row)
    assert memory(rows(trimtab)["node-with-config"])[1] < LIMIT


@pytest.mark.parametrize("name", both(ORDINARY))
def test_an_ordinary_container_is_sized_by_its_working_set(trimtab, name):
    row = rows(trimtab)[name]
    assert max(memory(row)) < 1024
    assert row["heap"] is None


@pytest.mark.parametrize("name", ["xmx", "gomemlimit", "large-old-space"])
def test_a_resized_heap_holds_the_live_data_and_fits_its_limit(trimtab, name):
    row = rows(trimtab, "--resize-heap")[name]
    heap, limit = row["heap"], memory(row)[1]
    assert 2 * heap["live"] <= heap["recommended"] < heap["current"]
    assert heap["recommended"] / MI * 1.1 < limit < memory(rows(trimtab)[name])[1]
    assert heap["changes"][0]["new"] in trimtab("recommend", "--resize-heap", "-o", "patch")


def test_a_heap_that_holds_up_only_the_limit_says_what_a_smaller_one_allows(trimtab):
    limit = memory(rows(trimtab, "--resize-heap")["large-old-space"])[1]
    assert f"its limit fall to {limit:.0f}Mi" in said(rows(trimtab)["large-old-space"])


def test_a_password_beside_a_heap_flag_is_neither_shown_nor_stored(trimtab, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "-Xmx900m" in trimtab("explain", "deployment/xmx", "--resize-heap")
    stored = [each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()]
    assert stored
    for shard in ("0/2", "1/2"):
        report = json.loads(trimtab("recommend", "--resize-heap", "--shard", shard, "-o", "json"))
        stored.append(zlib.decompress(base64.b64decode(report["shard"]["data"])))
    assert not any(PASSWORD.encode() in each for each in stored)
