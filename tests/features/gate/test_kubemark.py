"""Process sampling, through a real sshd on loopback with keys of its own."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.fleet.servers import free_ports
from tests.features.gate.helpers import MASTER, names, written
from tests.lab.kubelab.common import wait_for
from tests.support.servers import _unavailable
from trimtab.base.resources import MI
from trimtab.features.gate.readers.kubemark import Master, parse_master, parse_processes
from trimtab.usage.live.model import Reading

SSHD = "/usr/sbin/sshd"
HOLD = "import sys; held = b'x' * {} * 2**20; print(flush=True); sys.stdin.read()"


@pytest.fixture(scope="module")
def ssh_config(tmp_path_factory):
    """For a master that runs a 64 MiB API server and an etcd."""
    if not (Path(SSHD).exists() and shutil.which("ssh")):
        _unavailable("openssh-server is not installed")
    folder, [port] = tmp_path_factory.mktemp("ssh"), free_ports(1)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    server = written(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\n"
        f"UsePAM {'yes' if os.geteuid() == 0 else 'no'}\n",  # else a locked account is refused
        folder / "sshd_config",
    )
    written(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}", folder / "known_hosts")
    with ExitStack() as stack:

        def spawn(*words, **more):
            process = stack.enter_context(subprocess.Popen(words, **more))
            stack.callback(process.kill)
            return process

        spawn(SSHD, "-D", "-f", server, "-E", folder / "log")
        for name, size, *flags in (
            ("kube-apiserver", 64),
            ("etcd", 1, "--data-dir", "/var/etcd/data"),
        ):
            words = f"/usr/local/bin/{name}", "-Sc", HOLD.format(size), *flags
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            home = {"PYTHONHOME": sys.base_prefix}
            spawn(*words, executable=sys.executable, env=home, **pipes).stdout.readline()
        wait_for("sshd", lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        yield written(
            f"Port {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known_hosts\n",
            folder / "ssh_config",
        )


@pytest.fixture(autouse=True)
def _no_ssh_variables(monkeypatch):
    for name in ("KUBE_SSH_USER", "KUBE_SSH_KEY_PATH"):
        monkeypatch.delenv(name, raising=False)


def gate(run, ssh_config, *flags):
    return run("gate", "run", "--provider=kubemark", "--ssh-config", ssh_config, *flags, "true")


@pytest.mark.lab
def test_processes_are_sampled_with_no_cluster_and_match_either_spelling(run, ssh_config):
    limits = {"kube-apiserver": "32Mi", "apiserver": "1Gi", "etcd": "1Gi"}
    text = "\n".join(f"{name}: {{memoryConstraint: {size}}}" for name, size in limits.items())
    host = f"--host={getpass.getuser()}@127.0.0.1"
    done = gate(run, ssh_config, host, "--constraints", written(text))
    assert done.status == 1, done.err
    assert "1 constraints violated: [container apiserver/apiserver is using" in done.err
    assert "matches no container" not in done.err
    assert "average over each process's whole life" in done.err


@pytest.mark.lab
def test_the_host_is_the_first_master_by_default(run, ssh_config, cluster):
    cluster.add("m", labels=MASTER)
    cluster.nodes[-1]["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
    report = gate(run, ssh_config, "-ojson").report
    assert names(report, "process") == ["apiserver/apiserver", "etcd/etcd/data"]
    assert 64 * MI < report["containers"][0]["memory"]["p99"] < 100 * MI


@pytest.mark.lab
def test_an_unknown_host_key_is_a_failure_to_measure(run, ssh_config):
    forgetful = written(f"UserKnownHostsFile /dev/null\n{ssh_config.read_text()}", "forgetful")
    done = gate(run, forgetful, "--host=127.0.0.1")
    assert done.status == 3 and "Host key verification failed" in done.err


def test_without_a_master_the_host_is_asked_for(run, cluster):
    assert "--host" in gate(run, os.devnull).refusal


@pytest.mark.parametrize(
    "host",
    ["-V", "me@-V", "-l@a", "a b", "a;b", "$(a)", "`a`@b", "a\nb", "%h", "a:0", "a:99999", ""],
)
def test_a_host_is_never_an_option_or_shell_code(run, host):
    assert "is not a host" in gate(run, os.devnull, f"--host={host}").refusal


def test_nor_is_the_user(run, monkeypatch):
    monkeypatch.setenv("KUBE_SSH_USER", "a;b")
    assert "KUBE_SSH_USER" in gate(run, os.devnull, "--host=127.0.0.1").refusal


def test_the_forms_of_a_host():
    assert parse_master("me@master.example:2222") == Master("master.example", "me", 2222)
    assert parse_master("[fd00::1]:22") == Master("fd00::1", None, 22)
    assert parse_master("fd00::1") == Master("fd00::1")


def test_only_the_control_planes_own_lines_count():
    listing = """%CPU   RSS COMMAND
 150 2048 /usr/local/bin/kube-controller-manager --v=2
 0.0  100 /bin/sh -c /usr/local/bin/etcd --data-dir /var/etcd/data
25.0 1024 /usr/local/bin/etcd --name a --data-dir /var/etcd/data
50.0 1024 /usr/local/bin/etcd --data-dir=/var/etcd/data-events
 1.0  100 /usr/local/bin/kubelet
 0.0  100 grep /usr/local/bin/kube-scheduler
"""
    assert parse_processes(listing, 1) == {
        "controller-manager/controller-manager": Reading(1, 1.5, 2 * MI),
        "etcd/etcd/data": Reading(1, 0.25, MI),
        "etcd/etcd/data-events": Reading(1, 0.5, MI),
    }
