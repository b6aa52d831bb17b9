"""A real Gitea on loopback, set up so that it contacts no other host."""

import contextlib
import itertools
import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx

from benchmarks.fleet.servers import free_ports
from tests.lab.kubelab.common import wait_for
from tests.support.servers import require_gitea
from trimtab.features.apply.model.forge import ForgeRepository

PAGE_SIZE = 2  # so that a few requests take several pages
OWNER, BOT = "shop", "bot"
SETTINGS = """
RUN_USER = {user}
WORK_PATH = {root}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
PASSWORD_CHECK_PWN = false
[api]
MAX_RESPONSE_ITEMS = {page_size}
[repository]
DISABLE_MIGRATIONS = true
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[openid]
ENABLE_OPENID_SIGNIN = false
ENABLE_OPENID_SIGNUP = false
[service]
DISABLE_REGISTRATION = true
[log]
LEVEL = Warn
"""
TURNED_OFF = [
    "actions",
    "cron",
    "cron.update_checker",
    "federation",
    "mailer",
    "mirror",
    "oauth2",
    "packages",
]


class Gitea:
    """Has two users: a person who owns the repositories, and the account that trimtab uses."""

    def __init__(self, url, password):
        self.url, self._password, self._numbers = url, password, itertools.count(1)
        self.api = httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=60)

    def set_up_users(self):
        self.owner_token = self.new_token(OWNER, "all")
        self.api.headers["Authorization"] = f"token {self.owner_token}"
        login = {"username": BOT, "password": self._password, "must_change_password": False}
        self.call("POST", "/admin/users", email="bot@example.com", **login)
        self.token = self.new_token(BOT, "write:repository")

    def new_token(self, user, scope):
        fields = {"name": f"token-{next(self._numbers)}", "scopes": [scope]}
        made = self.api.post(f"/users/{user}/tokens", json=fields, auth=(user, self._password))
        return made.raise_for_status().json()["sha1"]

    def call(self, method, path, *, token=None, **fields):
        """Calls the API as the owner, or with another token."""
        headers = {"Authorization": f"token {token}"} if token else {}
        reply = self.api.request(method, path, json=fields or None, headers=headers)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def new_repository(self):
        """Makes a private repository with one commit on `main`, to which the bot may write."""
        name = f"deploy-{next(self._numbers)}"
        settings = {"private": True, "auto_init": True, "default_branch": "main"}
        self.call("POST", "/user/repos", name=name, readme="Default", **settings)
        self.call("PUT", f"/repos/{OWNER}/{name}/collaborators/{BOT}", permission="write")
        return GiteaRepository(self, f"{OWNER}/{name}")


class GiteaRepository:
    """Does what the owner would do in the browser."""

    def __init__(self, gitea, path):
        self.gitea, self.path = gitea, path
        self.url = f"{gitea.url}/{path}.git"
        self.owner_url = self.url.replace("//", f"//{OWNER}:{gitea.owner_token}@")
        self.repository = ForgeRepository(kind="gitea", api_url=f"{gitea.url}/api/v1", path=path)

    def call(self, method, path="", **fields):
        return self.gitea.call(method, f"/repos/{self.path}{path}", **fields)

    def clone(self, folder):
        """Makes the owner's checkout. Its remote's URL holds no password."""
        clone = Clone(folder, self.owner_url)
        folder.mkdir()
        clone.git("init", "--quiet", "--initial-branch=main")
        clone.git("remote", "add", "origin", self.url)
        clone.pull("main")
        return clone

    def requests(self):
        """Lists the pull requests, oldest first."""
        found, pages = [], itertools.count(1)
        while page := self.call("GET", f"/pulls?state=all&sort=oldest&page={next(pages)}"):
            found += page
        return found

    def decline(self, number):
        self.call("PATCH", f"/pulls/{number}", state="closed")

    def merge(self, number, how="merge", delete_branch=False):
        """Gitea refuses until it has checked the request for conflicts, in the background."""
        path = f"/repos/{self.path}/pulls/{number}/merge"
        fields = {"Do": how, "delete_branch_after_merge": delete_branch}
        wait_for("the merge", lambda: self.gitea.api.post(path, json=fields).is_success, 60, 0.2)


class Clone:
    """Runs Git as the owner would."""

    def __init__(self, folder, url):
        self.folder, self._url = folder, url

    def git(self, *words):
        argv = ["git", "-c", f"user.name={OWNER}", "-c", "user.email=shop@example.com", *words]
        variables = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        done = subprocess.run(argv, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def pull(self, branch):
        """Checks out a branch as the server has it, and returns its commit."""
        self.git("fetch", "--quiet", self._url, branch)
        self.git("checkout", "--quiet", "-B", branch, "FETCH_HEAD")
        return self.git("rev-parse", "HEAD")

    def push(self, files):
        """Commits these files, by path and text, to the present branch, and returns the commit."""
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=Change the deployment")
        self.git("push", "--quiet", self._url, "HEAD")
        return self.git("rev-parse", "HEAD")


@contextlib.contextmanager
def running_gitea():
    installed = require_gitea()
    # Gitea refuses to run as root. Another user may not enter root's cache, so it gets a copy.
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    with tempfile.TemporaryDirectory(prefix="trimtab-test-") as name:
        root, (port,), password = Path(name).resolve(), free_ports(1), secrets.token_hex(12)
        settings = SETTINGS.format(user=user.pw_name, root=root, port=port, page_size=PAGE_SIZE)
        settings += "".join(f"[{section}]\nENABLED = false\n" for section in TURNED_OFF)
        (root / "app.ini").write_text(settings)
        argv = [shutil.copy(installed, root), "--config", root / "app.ini"]
        process = {
            "cwd": root,
            "env": {"PATH": "/usr/bin:/bin", "HOME": name, "USER": user.pw_name},
        }
        if os.geteuid() == 0:
            process |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (root, root / "app.ini"):
                os.chown(path, user.pw_uid, user.pw_gid)
        gitea, log = Gitea(f"http://127.0.0.1:{port}", password), root / "gitea.log"

        def answers():
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return gitea.api.get("/version").is_success
            return False

        with (
            log.open("w") as output,
            subprocess.Popen([*argv, "web"], stdout=output, stderr=output, **process) as server,
            contextlib.closing(gitea.api),
        ):
            try:
                wait_for("Gitea to start", answers, 120, 0.1)
                create = ["admin", "user", "create", "--admin", "--must-change-password=false"]
                login = [
                    f"--username={OWNER}",
                    f"--password={password}",
                    "--email=shop@example.com",
                ]
                subprocess.run([*argv, *create, *login], stdout=output, check=True, **process)
                gitea.set_up_users()
                yield gitea
            finally:
                server.kill()
