"""Runs the user's `git` to read a remote's branches, and to commit and push to one of them.

The user's checkout is only asked for its settings. All work happens in a temporary repository, so
the checkout's files, index, refs and objects stay as they are, and none of its hooks run.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from trimtab.base.errors import InputError, SourceError
from trimtab.base.text import encode_edited
from trimtab.features.apply.model.file_plan import FileChange
from trimtab.features.apply.model.pull_requests import BranchTip

_TIMEOUT = 600  # seconds
_OLDEST_GIT = (2, 32)  # the first with both GIT_CONFIG_GLOBAL and GIT_CONFIG_COUNT
# These are the user's settings that say how to reach a remote, and who commits.
_CARRIED_OVER = re.compile(
    r"(http|credential|ssh|protocol|user|author|committer|gpg)\..*"
    r"|commit\.gpgsign|core\.(sshcommand|askpass|gitproxy|longpaths|symlinks)"
)
_DEFAULTS = (("user.name", "trimtab"), ("user.email", "trimtab@noreply.invalid"))
_REMOTE = "trimtab"
_TOKEN_VARIABLE = "TRIMTAB_GIT_PASSWORD"
_SEAL = "Trimtab-Seal: "
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")


def _git(
    folder: Path,
    *arguments: str,
    environment: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> str:
    """Returns what a Git command prints. A failure raises SourceError, with Git's own words."""
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            input=stdin,
            capture_output=True,
            env=environment,
            timeout=_TIMEOUT,
            check=False,
        )
    except FileNotFoundError:
        raise InputError("--pull-request needs git, which is not on the PATH; install it") from None
    except subprocess.TimeoutExpired:
        message = f"git {arguments[0]} took over {_TIMEOUT // 60} minutes; check the remote"
        raise SourceError(message) from None
    if done.returncode:
        said = _USER_INFO.sub("", done.stderr.decode(errors="replace").strip())
        if token := (environment or {}).get(_TOKEN_VARIABLE):
            said = said.replace(token, "…")
        raise SourceError(f"git {arguments[0]} failed; it said:\n{said[-2000:]}")
    return os.fsdecode(done.stdout).removesuffix("\n")


class UserCheckout:
    """Reads where the user's repository is, and how it reaches its remote. It changes nothing."""

    def __init__(self, folder: Path, remote: str) -> None:
        version = tuple(map(int, re.findall(r"\d+", _git(Path(), "version"))[:2]))
        if version < _OLDEST_GIT:
            raise InputError("--pull-request needs Git 2.32 or later; upgrade it")
        try:
            self.top = Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
        except SourceError as error:
            raise InputError(f"--pull-request needs --files in a Git checkout: {error}") from None
        entries = (each.partition("\n") for each in _git(self.top, "config", "-lz").split("\0"))
        self.settings = [(key, value if has else "true") for key, has, value in entries if key]
        self.written_url = dict(self.settings).get(f"remote.{remote}.url", "")
        if not self.written_url:
            raise InputError(f"{self.top} has no remote {remote!r}; name one with --remote")
        self.url = _git(self.top, "remote", "get-url", "--push", "--", remote)
        self.object_format = _git(self.top, "rev-parse", "--show-object-format")


class TemporaryClone:
    """Holds the last commit of the remote's branches, and the base branch's files, in `top`."""

    def __init__(self, top: Path, checkout: UserCheckout, sign_in: tuple[str, str] | None) -> None:
        """`sign_in` is a user name and a token, which replace the user's own over HTTP."""
        self.top, self._base, url = top, "", checkout.url
        settings = [*_DEFAULTS, *(e for e in checkout.settings if _CARRIED_OVER.fullmatch(e[0]))]
        local = _git(checkout.top, "rev-parse", "--local-env-vars").split()
        environment = {name: value for name, value in os.environ.items() if name not in local}
        if sign_in:
            url = _USER_INFO.sub("", url)
            user, environment[_TOKEN_VARIABLE] = sign_in
            key = "credential.{0.scheme}://{0.netloc}.helper".format(urlsplit(url))
            answer = f'printf "username={user}\\npassword=%s\\n" "${_TOKEN_VARIABLE}"'
            # The empty value turns the user's helpers off, since they would store the token.
            settings += [("credential.helper", ""), (key, f"!f() {{ {answer}; }}; f")]
        elif ":" not in url:
            url = str(checkout.top / url)
        settings += [(f"remote.{_REMOTE}.url", url), ("core.hooksPath", os.devnull)]
        settings += [("gc.auto", "0"), ("maintenance.auto", "false")]
        for number, (key, value) in enumerate(settings):
            environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        self._environment = environment | {
            "GIT_CONFIG_COUNT": str(len(settings)),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
        }
        self._git("init", "--template=", f"--object-format={checkout.object_format}")
        # The planner tells from this which of Argo CD's and Flux's sources are this repository.
        for address in dict.fromkeys([checkout.written_url, checkout.url]):
            self._git("config", "--add", "remote.origin.url", _USER_INFO.sub("", address))
        # Files are read and committed byte for byte, whatever .gitattributes would convert.
        (top / ".git/info").mkdir(exist_ok=True)
        (top / ".git/info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")

    def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        return _git(self.top, *arguments, environment=self._environment, stdin=stdin)

    def remote_branches(self) -> dict[str, str]:
        """Returns the last commit of each of the remote's branches, by the branch's name."""
        lines = (line.split("\t") for line in self._git("ls-remote", "-h", _REMOTE).splitlines())
        return {ref.removeprefix("refs/heads/"): commit for commit, ref in lines}

    def fetch(self, base: str, branches: Iterable[str]) -> dict[str, BranchTip]:
        """Checks the base branch out, and returns the tips of those `branches` that exist."""
        existing = self.remote_branches()
        if base not in existing:
            raise InputError(f"the remote has no branch {base!r}; name one with --base-branch")
        found = [each for each in branches if each in existing]
        refspecs = "".join(f"+refs/heads/{each}:refs/fetched/{each}\n" for each in {base, *found})
        self._git("fetch", "-q", "--depth=1", "-n", "--stdin", _REMOTE, stdin=os.fsencode(refspecs))
        self._base = self._git("rev-parse", f"refs/fetched/{base}")
        self._git("checkout", "-q", "-B", base, self._base)
        return {each: self._tip(f"refs/fetched/{each}") for each in found}

    def _tip(self, ref: str) -> BranchTip:
        headers, _, message = self._git("cat-file", "commit", ref).partition("\n\n")
        contents = re.findall(r"(?m)^(?:tree|parent) (\w+)$", headers)
        subject = message.partition("\n")[0]
        return BranchTip(self._git("rev-parse", ref), message == _sealed(subject, contents))

    def commit(self, files: Sequence[FileChange], subject: str) -> str:
        """Makes one commit on the base branch, and leaves the checked-out files as they are."""
        self._git("read-tree", self._base)
        listed = (each.split("\t", 1) for each in self._git("ls-files", "-sz").split("\0") if each)
        modes = {name: details.split()[0] for details, name in listed}
        entries = []
        for file in files:
            name = Path(file.path).relative_to(self.top).as_posix()
            blob = self._git(
                "hash-object", "-w", "--stdin", stdin=encode_edited(file.after, file.encoding)
            )
            entries.append(f"{modes.get(name, '100644')} {blob}\t{name}\0")
        self._git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(entries)))
        tree = self._git("write-tree")
        signs = self._git("config", "--type=bool", "--default=false", "commit.gpgsign") == "true"
        message = os.fsencode(_sealed(subject, [tree, self._base]) + "\n")
        return self._git("commit-tree", *["-S"] * signs, "-p", self._base, tree, stdin=message)

    def push(self, branch: str, commit: str, expected: BranchTip | None) -> None:
        """Moves a remote branch, unless someone else has. An empty `commit` deletes the branch."""
        ref, old = f"refs/heads/{branch}", expected.commit if expected else ""
        try:
            self._git("push", "-q", f"--force-with-lease={ref}:{old}", _REMOTE, f"{commit}:{ref}")
        except SourceError as error:
            raise SourceError(
                f"{error}\nThe branch {branch} is as it was. If someone has just pushed to it, run "
                "this again; otherwise check that you may push and force-push to it."
            ) from None


def _sealed(subject: str, contents: Sequence[str]) -> str:
    """Returns a commit's message, with a digest that no longer fits after an amend or a rebase.

    The author's name would not show that, since trimtab may commit under the user's own name.
    """
    seal = hashlib.sha256(os.fsencode(" ".join([subject, *contents]))).hexdigest()[:16]
    return f"{subject}\n\nThe pull request has the usage behind each figure.\n\n{_SEAL}{seal}"
