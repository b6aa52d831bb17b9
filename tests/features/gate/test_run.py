"""`gate run` and the Python block, against a scripted API server."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import trimtab
from tests.features.gate.helpers import MASTER, TRIMTAB, names, written
from tests.lab.kubelab.common import wait_for
from tests.usage.live import fake
from trimtab import SourceError
from trimtab.base.cli.commands import all_commands
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.workflow import measurement


def dns(cpu):
    return written(f"dns:\n  cpuConstraint: {cpu}")


@pytest.mark.parametrize(
    ("budget", "script", "status"),
    [("300m", "true", 0), ("100m", "true", 1), ("100m", "exit 7", 7), ("300m", "kill -9 $$", 137)],
)
def test_exit_statuses(cluster, run, budget, script, status):
    done = run("gate", "run", "--constraints", dns(budget), "--", "sh", "-c", script)
    assert done.status == status
    assert "dns-1/dns" in done.out
    text = "container dns-1/dns is using 0.2/0.1 CPU"
    lines = [
        f"trimtab: ResourceUsageSummary: violation: {text}",
        f"trimtab: resource constraints: 1 constraints violated: [{text}]",
    ]
    assert done.err.splitlines() == (lines if budget == "100m" else [])


@pytest.mark.parametrize(
    ("key", "flags", "status"),
    [("owner", (), 0), ("nemoryConstraint", (), 3), ("nemoryConstraint", ("--allow-partial",), 0)],
)
def test_an_unknown_key_is_named_and_a_misspelt_limit_does_not_pass(
    cluster, run, key, flags, status
):
    file = written(f"dns: {{cpuConstraint: 1, {key}: 1}}")
    done = run("gate", "run", "--constraints", file, *flags, "--", "true")
    assert done.status == status and key in done.out + done.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--constraints=absent"], "resource constraints reading error: cannot read absent"),
        (["--constraints=typo.yaml"], "write it like 0.25"),
        (["--baseline=typo.yaml"], "not a summary"),
        (["--constraints=typo.yaml", "--save=./typo.yaml"], "something else"),
        (["--junit=."], "--junit: cannot write"),
        (["--provider=gcp"], "not one of aks"),
        (["--period=0"], "--period"),
        (["--nodes=-1"], "--nodes"),
        (["--kubelet-port=0"], "--kubelet-port"),
        (["-n", ""], "namespace"),
        (["no-such-program"], "not a program"),
    ],
)
def test_wrong_input_is_refused_before_anything_runs(cluster, run, flags, cause):
    written("dns: {cpuConstraint: 1x}", "typo.yaml")
    assert cause in run("gate", "run", *flags, "--", "touch", "ran").refusal
    assert not Path("ran").exists() and not cluster.api.asked


@pytest.mark.parametrize(
    ("path", "cause"),
    [(fake.NODES, "listing nodes error"), (fake.summary_path("n1"), "`get` on nodes/proxy")],
)
def test_a_gate_that_cannot_measure_says_so_before_the_command(cluster, run, path, cause):
    cluster.api.replies[path] = 403
    done = run("gate", "run", "--", "touch", "ran")
    assert (done.status, Path("ran").exists()) == (3, False) and cause in done.err


def test_a_misspelt_namespace_is_a_failure_to_measure(cluster, run):
    done = run("gate", "run", "-n", "kube-sytem", "--", "true")
    assert done.status == 3 and "no container was measured" in done.err


def test_an_unsupported_provider_is_skipped_aloud_and_the_command_still_runs(run):
    done = run("gate", "run", "--provider=autopilot", "--constraints", dns(1), "touch", "ran")
    assert (done.status, Path("ran").exists()) == (0, True)
    assert 'fetching resource usage metrics is not possible for provider "autopilot"' in done.err
    assert run("gate", "run", "--provider=autopilot", "false").status == 1


def test_pods_are_selected_by_namespace_and_not_by_container_name(cluster, run, config):
    cluster.add("n2", ("shop", "other", "dns", 9))

    def sampled(*flags, **variables):
        return names(run("gate", "run", "-ojson", *flags, "--", "true", **variables).report)

    assert sampled() == ["dns-1/dns"]
    config.write_text("namespace: shop\ntolerance: 5%")
    assert sampled() == ["other/dns"]
    assert sampled(NAMESPACE="kube-system") == ["dns-1/dns"]
    assert sampled("-A") == ["dns-1/dns", "other/dns"]


def test_the_defaults_are_clusterloader2s():
    options = GateOptions({})
    assert (options.period, options.master_period) == (60_000, 10_000)


def test_the_kubelet_port_goes_into_the_proxys_path(cluster, run):
    cluster.answer("n1:4444", cluster.api.replies.pop(fake.summary_path("n1")))
    assert run("gate", "run", "--kubelet-port=4444", "true").status == 0


def test_templates_get_the_count_of_usable_nodes(cluster, run):
    def tainted(key, effect="NoSchedule"):
        return {"taints": [{"key": key, "effect": effect}]}

    cluster.add("counts", spec=tainted("dedicated"))
    cluster.add("cordoned", spec={"unschedulable": True})
    cluster.add("full", spec=tainted("node.kubernetes.io/disk-pressure"))
    cluster.add("unready", conditions={"Ready": "Unknown"})
    cluster.add("cut-off", conditions={"NetworkUnavailable": "True"})
    words = "gate", "run", "-ojson", "--constraints", dns("{{.Nodes}}")
    assert run(*words, "true").report["comparisons"][0]["limit"] == 2
    assert run(*words, "--nodes=7", "true").report["comparisons"][0]["limit"] == 7


def test_above_1000_nodes_daemons_are_sampled_only_on_masters(cluster, run):
    def pod(name, node, kind):
        owner = {"kind": kind, "name": "owner", "controller": True}
        metadata = {"namespace": "shop", "name": name, "ownerReferences": [owner]}
        return {"metadata": metadata, "spec": {"nodeName": node}}

    cluster.add("m", ("shop", "proxy-m", "proxy", 1), labels=MASTER)
    cluster.add("a", ("shop", "proxy-a", "proxy", 1), ("shop", "web", "app", 1))
    cluster.add("b", ("shop", "static-b", "proxy", 1))
    cluster.api.replies["/api/v1/namespaces/shop/pods"] = [
        *(pod(f"proxy-{node}", node, "DaemonSet") for node in "ma"),
        pod("static-b", "b", "Node"),
        pod("web", "a", "ReplicaSet"),
    ]
    words = "gate", "run", "-n", "shop", "-ojson"
    assert len(names(run(*words, "--nodes=1000", "true").report)) == 4
    cluster.nodes += [cluster.nodes[0] | {"metadata": {"name": f"idle-{n}"}} for n in range(997)]
    report = run(*words, "true").report
    assert (report["node_count"], names(report)) == (1001, ["proxy-m/proxy", "web/app"])
    assert names(report, "system") == ["a/kubelet", "m/kubelet"]


def test_a_large_cluster_may_have_no_pod_to_sample_at_first(cluster, monkeypatch):
    monkeypatch.setattr("trimtab.features.gate.readers.pods.STATUS_DELAY_SECONDS", 0)
    pods = cluster.api.replies["/api/v1/namespaces/kube-system/pods"]["items"]
    with trimtab.gate(nodes=5000) as gate:
        metadata = {"namespace": "kube-system", "name": "dns-1"}
        pods.append({"metadata": metadata, "spec": {"nodeName": "n1"}})
    assert gate.summary.containers[0].name == "dns-1/dns"


def test_masters_are_sampled_faster_and_new_nodes_are_found(cluster):
    cluster.add("m", labels=MASTER)
    with trimtab.gate(master_period="1s") as gate:
        wait_for("a second probe", lambda: cluster.probes("m") >= 2, step=0.05)
        assert cluster.probes("n1") == 1
        cluster.add("late", ("kube-system", "dns-2", "dns", 0.1))
    samples = {each.name: each.cpu.samples for each in gate.summary.containers}
    assert (samples["dns-1/dns"], samples["dns-2/dns"]) == (2, 1)


def test_a_hanging_kubelet_costs_nobody_their_samples(cluster, monkeypatch):
    monkeypatch.setattr(measurement, "LAST_ROUND_SECONDS", 0.5)
    cluster.add("n2")
    cluster.answer("n2", cluster.api.hang)
    with pytest.raises(SourceError, match="could not sample n2"), trimtab.gate() as gate:
        cluster.answer("n1", cluster.api.hang)
    assert [each.name for each in gate.summary.containers] == ["dns-1/dns", "n1/kubelet"]


def test_a_block_fails_like_an_assertion_but_never_hides_its_own_error(cluster):
    options = {"constraints": dns("100m"), "junit": "out/junit.xml"}
    with (
        pytest.raises(AssertionError, match="1 constraints violated") as raised,
        trimtab.gate(**options),
    ):
        pass
    assert raised.type is trimtab.BudgetError and "<failure" in Path("out/junit.xml").read_text()
    with pytest.raises(KeyError), trimtab.gate(**options) as gate:
        raise KeyError
    assert gate.summary.verdict == "failed"
    assert not [each for each in threading.enumerate() if each.name == "trimtab-gate"]


def test_a_file_that_cannot_be_written_does_not_hide_the_blocks_error(cluster):
    with pytest.raises(KeyError), trimtab.gate(save="usage.json"):
        Path("usage.json").mkdir()
        raise KeyError


def test_a_misspelt_namespace_is_not_hidden_by_the_others(cluster, run):
    words = ["gate", "run", "-nkube-system", "-nshopp", "--constraints", dns("300m")]
    done = run(*words, "true")
    assert done.status == 3 and "in the namespace shopp" in done.err
    assert run(*words, "--allow-partial", "true").status == 0


def test_a_saved_run_is_the_next_ones_baseline(cluster, run):
    assert run("gate", "run", "--save=old.json", "true").status == 0
    assert run("gate", "run", "--baseline=old.json", "true").status == 0
    cluster.add("n2", ("kube-system", "dns-2", "dns", 0.3))
    done = run("gate", "run", "--baseline=old.json", "--markdown=new.md", "true")
    assert done.status == 1 and "up from 200m" in Path("new.md").read_text()
    assert run("gate", "run", "--baseline=old.json", "--tolerance=60%", "true").status == 0


@pytest.mark.parametrize("name", ["TERM", "INT"])
def test_a_signal_reaches_the_command_and_the_summary_is_still_printed(cluster, name):
    script = f"trap 'exit 42' {name}; echo ready; while :; do sleep 0.1; done"
    with subprocess.Popen(
        [*TRIMTAB, "gate", "run", "-ojson", "sh", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as gate:
        assert gate.stderr.readline() == b"ready\n"  # so stdout is only the JSON
        gate.send_signal(getattr(signal, f"SIG{name}"))
        summary = json.loads(gate.communicate(timeout=60)[0])
    assert (gate.returncode, summary["command_status"], names(summary)) == (42, 42, ["dns-1/dns"])


def test_ctrl_c_reaches_the_command_once(cluster):
    counter = (
        "import os, signal, sys, time; r, w = os.pipe(); os.set_blocking(w, False);"
        "signal.signal(signal.SIGINT, lambda *_: None); signal.set_wakeup_fd(w); print('ready');"
        "os.read(r, 1); time.sleep(0.5); os.write(w, b'.'); sys.exit(40 + len(os.read(r, 9)))"
    )
    ours, theirs = pty.openpty()
    words = [*TRIMTAB, "gate", "run", sys.executable, "-c", counter]

    def on_the_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(theirs)

    with subprocess.Popen(words, preexec_fn=on_the_terminal, pass_fds=[theirs]) as gate:
        os.close(theirs)
        assert b"ready" in os.read(ours, 100)
        os.write(ours, b"\x03")
        assert gate.wait(60) == 41
    os.close(ours)


def test_every_flag_is_an_option_of_the_python_api_and_back():
    gates = (each for name, each in all_commands() if name.startswith("gate "))
    flags = {param.name for each in gates for param in each.params}
    only_typed = {"output", "config", "state", "words", "summary", "headroom"}
    assert flags - only_typed == set(GateOptions.keywords())
