"""A kuberc file's policy for exec credential plugins."""

import asyncio
import json

import pytest

from tests.cluster.client.helpers import Plugin, trusted, write_kubeconfig
from trimtab.base.errors import InputError
from trimtab.cluster.client.kubeconfig import load_access

HEAD = {"apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference"}
DENY = json.dumps(HEAD | {"credentialPluginPolicy": "DenyAll"})


def allowing(*entries, policy="Allowlist"):
    return json.dumps(
        HEAD | {"credentialPluginPolicy": policy, "credentialPluginAllowlist": entries}
    )


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    """Returns a function that gives "ran", or why the plugin did not run."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("KUBERC", "KUBECTL_KUBERC"):
        monkeypatch.delenv(name, raising=False)
    for folder in (".kube", "bin", "other"):
        (tmp_path / folder).mkdir()
    plugins = [Plugin(tmp_path / folder, {"token": "t"}) for folder in ("bin", "other")]

    def log_in(kuberc, command="plugin", file=".kube/kuberc"):
        (tmp_path / file).write_text(kuberc.replace("ROOT", str(tmp_path)))
        user = {"exec": plugins[0].user["exec"] | {"command": command}}
        config = write_kubeconfig(tmp_path / "config", trusted("https://127.0.0.1:1"), user)
        try:
            asyncio.run(load_access(config, None).authorizer.authorize("GET", "", {}, None))
        except InputError as error:
            assert not any(each.runs for each in plugins)
            return str(error)
        return "ran"

    return log_in


@pytest.mark.parametrize(
    ("kuberc", "command", "words"),
    [
        ("", "plugin", "ran"),
        (json.dumps(HEAD | {"aliases": [{"name": "g", "command": "get"}]}), "plugin", "ran"),
        (DENY, "plugin", "DenyAll"),
        (f"kind: Other\n---\n{DENY}\n---\n{json.dumps(HEAD)}", "plugin", "DenyAll"),
        (allowing({"name": "plugin"}), "plugin", "ran"),
        (allowing({"command": "plugin"}), "./bin/plugin", "ran"),
        (allowing({"command": "x"}, {"command": "ROOT/bin/plugin"}), "plugin", "ran"),
        (allowing({"command": "ROOT/other/plugin"}), "bin/../other/plugin", "ran"),
        (allowing({"command": "plugin"}), "./other/plugin", "credentialPluginAllowlist"),
        (allowing({"command": "ROOT/bin/*"}), "plugin", "credentialPluginAllowlist"),
        (allowing(), "plugin", "is not valid"),
        (allowing({"name": "plugin"}, {}), "plugin", "is not valid"),
        (allowing({"name": "plugin", "command": "other"}), "plugin", "is not valid"),
        (allowing({"name": "ROOT/bin/../bin/plugin"}), "plugin", "is not valid"),
        (allowing({"name": "plugin"}, policy="AllowAll"), "plugin", "is not valid"),
        (DENY.replace("DenyAll", "denyall"), "plugin", "is not valid"),
        ("credentialPluginPolicy: DenyAll", "plugin", "is not valid"),
    ],
)
def test_a_plugin_runs_only_if_the_kuberc_allows_it(log_in, kuberc, command, words):
    assert words in log_in(kuberc, command)


@pytest.mark.parametrize(
    ("name", "value", "file", "words"),
    [
        ("KUBERC", "off", ".kube/kuberc", "ran"),
        ("KUBECTL_KUBERC", "False", ".kube/kuberc", "ran"),
        ("KUBECTL_KUBERC", "0", ".kube/kuberc", "DenyAll"),
        ("KUBERC", "named", "named", "DenyAll"),
        ("KUBERC", "missing", "named", "cannot read kuberc"),
    ],
)
def test_the_environment_chooses_the_file(log_in, tmp_path, monkeypatch, name, value, file, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(name, value)
    assert words in log_in(DENY, file=file)
