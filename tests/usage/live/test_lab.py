"""`top` and `record` on real kubelets. They share one set of pods, and so the waiting."""

import asyncio
import contextlib
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import trimtab as package
from tests.lab.kubelab.check import python_pod_spec
from tests.lab.kubelab.common import wait_for
from tests.support.lab_prometheus import IMAGE
from tests.usage.live.fake import trimtab
from trimtab.base.resources import MI, parse_amount
from trimtab.base.times import Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.features.top.options import TopOptions
from trimtab.features.top.workflow import top
from trimtab.usage.live.collector import Collector
from trimtab.usage.live.sampler import Sampler
from trimtab.usage.sources.recording.database import read_recording
from trimtab.usage.sources.recording.model import RecordedSample

NAMESPACE = "live"
EVER = Span(0, 2**60)
BURN_UNTIL = "until [ -e /tmp/turn ]; do :; done; sleep inf"
BURN_AFTER = "until [ -e /tmp/turn ]; do sleep 1; done; while :; do :; done"
HOG = "sleep 2; exec dd if=/dev/zero of=/dev/null bs=64M count=1"
BUSY, IDLE = 0.04, 0.02  # a busy machine may grant a burner much less than its 200m


def manifest(kind, name, version="v1", **fields):
    metadata = {"namespace": NAMESPACE, "name": name}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def deployment(name, script, **limits):
    container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}
    container["resources"] = {"requests": {"cpu": "100m"}, "limits": limits}
    container["volumeMounts"] = [{"name": "tmp", "mountPath": "/tmp"}]
    pod = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    pod["volumes"] = [{"name": "tmp", "emptyDir": {}}]
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("Deployment", name, "apps/v1", spec=spec)


def account(name, **verbs):
    rules = [
        {"apiGroups": ["", "apps", "batch", "autoscaling"], "resources": what, "verbs": [verb]}
        for verb, what in verbs.items()
    ]
    role, version = f"{NAMESPACE}-{name}", "rbac.authorization.k8s.io/v1"
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
    }
    return (
        manifest("ServiceAccount", name),
        manifest("ClusterRole", role, version, rules=rules),
        manifest("ClusterRoleBinding", role, version, **binding),
    )


def top_from_inside():
    spec = python_pod_spec("-m", "trimtab", "top", "nodes", "--source=kubelets", "-ojson")
    folders = [str(Path(package.__file__).parents[1]), sysconfig.get_path("purelib")]
    container = spec["containers"][0]
    container["env"] = [{"name": "PYTHONPATH", "value": ":".join(dict.fromkeys(folders))}]
    for number, path in enumerate(dict.fromkeys(folders)):
        name = f"code-{number}"
        spec["volumes"].append({"name": name, "hostPath": {"path": path}})
        container["volumeMounts"].append({"name": name, "mountPath": path, "readOnly": True})
    spec |= {"serviceAccountName": "stats", "restartPolicy": "Never"}
    return manifest("Pod", "inside", spec=spec | {"automountServiceAccountToken": True})


class Scenario:
    def __init__(self, lab, folder, stack):
        self.lab, self.folder, self.stack = lab, folder, stack
        self.data = folder / "data"

    def start(self, *words):
        command = [sys.executable, "-m", "trimtab", *map(str, words), "-n", NAMESPACE]
        out = self.stack.enter_context((self.folder / f"{words[0]}.out").open("a"))
        process = subprocess.Popen(
            [*command, "--kubeconfig", self.lab.kubeconfig], stdout=out, stderr=subprocess.STDOUT
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def record(self):
        return self.start("record", "--interval=2s", "--data-dir", self.data)

    def recording(self):
        return read_recording(next(self.data.glob("*.sqlite"), self.data / "none"))

    def samples(self, name):
        with self.recording() as reader:
            found = [s for s in reader.series(NAMESPACE, EVER) if name in s.pod] if reader else []
            return [
                RecordedSample(*row)
                for each in found
                for row in reader.samples(each, EVER).tolist()
            ]

    def has_recorded_burning(self, name):
        return any(sample.nanocores > BUSY * 1e9 for sample in self.samples(name)[1:])

    def has_recorded_an_oom_kill(self):
        with self.recording() as reader:
            return reader.oom_kills(NAMESPACE, EVER)

    def top(self, kind, **options):
        options |= {"kubeconfig": self.lab.kubeconfig, "namespace": NAMESPACE}
        return top(kind, TopOptions(options), lambda _: False)

    def cores(self, **options):
        rows = self.top("pods", **options).items
        return {
            r.name.split("-")[0]: r.usage.cpu for r in rows if r.usage and r.usage.cpu is not None
        }

    def wait_until(self, busy, idle):
        def reached():
            cores = self.cores()
            return cores[busy] > BUSY and cores[idle] < IDLE

        wait_for(f"{busy} to burn and {idle} to rest", reached, 180, 1)

    def without_services(self):
        """A kubeconfig that finds no Prometheus, whatever other tests have published."""
        config = json.loads(self.lab.kubeconfig.read_text())
        token = self.lab.kubectl("create", "token", "-n", NAMESPACE, "reader").strip()
        config["users"][0]["user"] = {"token": token}
        (self.folder / "reader").write_text(json.dumps(config))
        return self.folder / "reader"


@pytest.fixture(scope="module")
def scenario(lab, tmp_path_factory):
    """Two burners change places, while a recorder is killed and two more take over."""
    kinds = "pods nodes deployments replicasets statefulsets daemonsets jobs cronjobs"
    kinds += " horizontalpodautoscalers limitranges resourcequotas"
    lab.apply(
        manifest("Namespace", NAMESPACE),
        *account("stats", list=["nodes"], get=["nodes/stats"]),
        *account("reader", list=kinds.split(), get=["namespaces"]),
        deployment("early", BURN_UNTIL, cpu="200m"),
        deployment("late", BURN_AFTER, cpu="200m"),
        deployment("hog", HOG, memory="32Mi"),
    )
    with contextlib.ExitStack() as stack:
        stack.callback(lab.kubectl, "delete", "namespace", NAMESPACE, "--wait=false")
        scenario = Scenario(lab, tmp_path_factory.mktemp("live"), stack)
        first = scenario.record()
        scenario.start("top", "pods", "-l", "app in (early,late)", "-w", "--refresh=1s", "-ojson")
        scenario.wait_until(busy="early", idle="late")
        wait_for("the burner to be recorded", lambda: scenario.has_recorded_burning("early"))
        wait_for("the OOM kill to be recorded", scenario.has_recorded_an_oom_kill)
        first.kill()
        first.wait()
        scenario.survivors = scenario.samples("early")
        recorders = [scenario.record(), scenario.record()]
        for name in ("early", "late"):
            lab.kubectl("exec", "-n", NAMESPACE, f"deploy/{name}", "--", "touch", "/tmp/turn")
        # The OOM-killed pod is deleted, so that only the recording knows of it.
        lab.kubectl("scale", "-n", NAMESPACE, "deploy/hog", "--replicas=0")
        lab.apply(top_from_inside())
        scenario.wait_until(busy="late", idle="early")
        wait_for("the other to be recorded", lambda: scenario.has_recorded_burning("late"))
        log = scenario.folder / "record.out"
        wait_for("both recorders", lambda: log.read_text().count(" from the kubelets ") == 3)
        for recorder in recorders:
            recorder.terminate()
        scenario.statuses = [recorder.wait(30) for recorder in recorders]
        yield scenario


def test_a_watch_follows_burners_starting_and_stopping_smoothly(scenario):
    def followed():
        *lines, _ = (scenario.folder / "top.out").read_text().split("\n")
        rows = [json.loads(line)["items"] for line in lines]
        read = [both for both in rows if both and all(row["usage"] for row in both)]
        early, late = ([both[n]["usage"]["cpu"] for both in read] for n in (0, 1))
        return early[-1] < 0.9 * max(early) and late[-1] > min(late) + 0.005 and early[-1]

    assert wait_for("the watch to follow", followed, 60) > scenario.cores()["early"]


@pytest.mark.parametrize("kind", ["nodes", "pods"])
def test_top_agrees_with_kubectl_top(scenario, kind):
    def kubectl():
        lines = scenario.lab.kubectl("top", kind, "-n", NAMESPACE, "--no-headers").splitlines()
        return {words[0]: words[1:] for words in map(str.split, lines)}

    def same_reading():
        before, ours, after = kubectl(), scenario.top(kind), kubectl()
        return before == after and (before, {row.name: row for row in ours.items})

    theirs, ours = wait_for("no new reading between the calls", same_reading)
    assert len(theirs) >= 2
    for name, words in theirs.items():
        cpu, memory = words if kind == "pods" else words[::2]
        assert ours[name].usage.cpu == pytest.approx(parse_amount("cpu", cpu), abs=0.00101)
        assert ours[name].usage.memory == pytest.approx(parse_amount("memory", memory), abs=MI)


def test_a_nodes_requests_are_those_that_kubectl_describes(scenario):
    for row in scenario.top("nodes").items:
        text = scenario.lab.kubectl("describe", "node", row.name).partition("Allocated resources")[
            2
        ]
        words = text.split()
        assert row.requests.cpu == parse_amount("cpu", words[words.index("cpu") + 1])


def test_the_collector_follows_its_selector(scenario):
    name = scenario.top("nodes").items[0].name
    selector = f"kubernetes.io/hostname={name}"
    with Collector(kubeconfig=scenario.lab.kubeconfig, selector=selector) as collector:
        collector.wait_until_synced()
        assert list(collector.nodes()) == [name]
        assert collector.node(name).memory > MI


def test_a_summary_has_system_containers_and_disks(scenario):
    async def read():
        async with Client(load_access(scenario.lab.kubeconfig, None)) as client:
            sampler = Sampler(client)
            return await sampler.summaries(await sampler.kubelets(), disks=True)

    nodes = asyncio.run(read()).nodes
    assert len(nodes) == 2
    for node in nodes:
        assert next(c for c in node.system if c.name == "kubelet").usage.memory > MI
        assert 0 < node.image_fs.available_bytes < node.image_fs.capacity_bytes <= 512 * MI
        assert 0 < node.image_fs.inodes_free < node.image_fs.inodes
    [pod] = (pod for node in nodes for pod in node.pods if pod.name.startswith("late-"))
    assert pod.uid and pod.ephemeral.used_bytes > 0 and pod.containers[0].rootfs.inodes_used > 0


def test_a_pod_reads_the_kubelets_directly_with_only_nodes_stats(scenario):
    def phase():
        return scenario.lab.kubectl(
            "get", "pod/inside", "-n", NAMESPACE, "-ojsonpath={.status.phase}"
        )

    wait_for("the pod to end", lambda: phase() in ("Succeeded", "Failed"))
    log = scenario.lab.kubectl("logs", "inside", "-n", NAMESPACE)
    assert phase() == "Succeeded", log
    result = json.loads("\n".join(e for e in log.splitlines() if not e.startswith("trimtab:")))
    assert result["source"] == "kubelets"
    assert [row["usage"]["memory"] > MI for row in result["items"]] == [True, True]


def test_an_unreachable_kubelet_is_named_and_the_others_are_read(scenario):
    real = json.loads(scenario.lab.kubectl("get", "nodes", "-ojson"))["items"][0]["status"]
    status = {"addresses": real["addresses"], "daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}
    ghost = manifest("Node", "ghost", spec={"unschedulable": True}, status=status)
    scenario.lab.kubectl("create", "-f", "-", stdin=json.dumps(ghost))
    try:
        options = ["--source=kubelets", "-ojson", "--kubeconfig", scenario.lab.kubeconfig]
        done = trimtab("top", "nodes", *options)
    finally:
        scenario.lab.kubectl("delete", "node", "ghost")
    assert done.returncode == 3 and "Could not read ghost" in done.stderr
    assert [bool(row["usage"]) for row in json.loads(done.stdout)["items"]] == [False, True, True]


def test_recommend_works_from_a_recording_that_was_killed_and_resumed(scenario):
    assert scenario.statuses == [0, 0], (scenario.folder / "record.out").read_text()
    options = {"kubeconfig": scenario.without_services(), "namespace": NAMESPACE}
    with pytest.raises(package.SourceError, match=r"(?s)found no Prometheus.*`trimtab record`"):
        package.recommend(**options)
    report = package.recommend(**options, data_dir=scenario.data)
    rows = {row.workload: row for row in report.containers}
    assert (report.cluster.source, report.complete) == ("recording", True)
    assert "No Prometheus was found" in next(
        n.message for n in report.notes if n.code == "recording"
    )
    for name in ("early", "late"):  # one burnt before the kill, and the other after it
        # What a container burns before its first sample counts only as start-up CPU.
        usage = rows[name].usage
        assert max(usage.cpu_max, usage.cpu_startup or 0) > BUSY / 2 and usage.cpu_max < 0.3
    samples = scenario.samples("early")
    assert samples[: len(scenario.survivors)] == scenario.survivors
    assert len({sample.time for sample in samples}) == len(samples)
    assert rows["hog"].usage.oom_kills
    assert rows["hog"].recommended.limits.memory > 32 * MI
