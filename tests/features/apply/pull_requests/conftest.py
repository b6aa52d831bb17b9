"""A real Git remote and a checkout of it, with a stand-in for the forge's API."""

import contextlib
import os
import subprocess

import msgspec
import pytest

from tests.cli.conftest import config, installed, run  # noqa: F401
from tests.features.apply.gitops.folders import deployment
from tests.features.recommend.output.samples import report
from tests.support.forges import stand_in

SCAN = {"namespace": [], "selector": None, "workloads": [], "resource": ["cpu", "memory"]}
FILES = {
    "deploy/prod/api.yaml": deployment(namespace="shop"),
    "deploy/prod/web.yaml": deployment(name="web", namespace="shop"),
    "deploy/prod/db.yaml": deployment(name="db", namespace="data"),
}


def git(folder, *words):
    argv = ["git", "-C", folder, "-c", "user.name=Ann", "-c", "user.email=ann@example.com", *words]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()


class Project:
    """Has the remote, the checkout that trimtab runs in, and a colleague's checkout."""

    def __init__(self, root, forge, command):
        self.root, self.forge, self.run = root, forge, command
        self.remote, self.checkout, self.colleague = forge.git_dir, root / "ours", root / "theirs"
        git(root, "init", "-q", "--bare", "-b", "main", self.remote)
        git(root, "clone", "-q", self.remote, self.colleague)
        self.push(FILES)
        git(root, "clone", "-q", "--depth=1", self.remote.as_uri(), self.checkout)
        url = f"{forge.url}/{forge.path}.git"
        git(self.checkout, "remote", "set-url", "origin", url)
        git(self.checkout, "config", f"url.{self.remote}.insteadOf", url)

    def push(self, files, branch="main", *flags):
        """Commits files to a branch of the remote, as a colleague."""
        if git(self.remote, "branch"):
            git(self.colleague, "fetch", "-q", "origin", branch)
            git(self.colleague, "checkout", "-q", "--detach", "FETCH_HEAD")
        for name, text in files.items():
            (self.colleague / name).parent.mkdir(parents=True, exist_ok=True)
            (self.colleague / name).write_bytes(text.encode())
        git(self.colleague, "add", "-A")
        git(self.colleague, "commit", "-q", *(flags or ["-m", "Edit"]))
        git(self.colleague, "push", "-qf", "origin", f"HEAD:refs/heads/{branch}")

    def apply(self, *rows, flags=("--yes",), settings=None, **fields):
        saved = self.root / "report.json"
        made = report(*rows, settings=SCAN | (settings or {}), **fields)
        saved.write_bytes(msgspec.json.encode(made))
        where = ["--files", self.checkout / "deploy/prod", "--forge", self.forge.kind]
        return self.run("apply", "--report", saved, *where, "--pull-request", *flags)

    @property
    def request(self):
        return self.forge.requests[-1]

    @property
    def states(self):
        return [each["state"] for each in self.forge.requests]

    def edited(self, request=None):
        """Names the workloads whose files a request's branch changes."""
        names = git(
            self.remote, "diff", "--name-only", f"main...{(request or self.request)['branch']}"
        )
        return [name.split("/")[-1].removesuffix(".yaml") for name in names.split()]

    def proposed(self, name="api"):
        return git(self.remote, "show", f"{self.request['branch']}:deploy/prod/{name}.yaml") + "\n"

    @contextlib.contextmanager
    def unchanged(self):
        before = git(self.remote, "show-ref"), len(self.forge.writes)
        yield
        assert (git(self.remote, "show-ref"), len(self.forge.writes)) == before


@pytest.fixture
def project(request, tmp_path, run, monkeypatch):  # noqa: F811
    for name in list(os.environ):
        if name.startswith(("GIT", "GH_", "CI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (tmp_path / "gitconfig").write_text("[init]\ndefaultBranch = main\n")
    with stand_in(getattr(request, "param", "github"), tmp_path / "remote.git") as forge:
        for name in ("GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN"):
            monkeypatch.setenv(name, forge.token)
        yield Project(tmp_path, forge, run)
