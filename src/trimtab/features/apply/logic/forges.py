"""Works out from a Git remote's URL which forge keeps the repository, and where its API is."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from trimtab.base.errors import InputError
from trimtab.features.apply.model.forge import ForgeKind, ForgeRepository

_API_PATHS: Mapping[ForgeKind, str] = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}
_PUBLIC_HOSTS: Mapping[str, ForgeKind] = {
    "github.com": "github",
    "gitlab.com": "gitlab",
    "gitea.com": "gitea",
    "codeberg.org": "gitea",
}
_HOST_ALIASES = {
    "ssh.github.com": "github.com",
    "www.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
}
_SCP_FORM = re.compile(r"(?:[^/@]+@)?(\[[^/\]]+\]|[^/:@]{2,}):(?!//)(.+)")


def forge_repository(
    remote_url: str, kind: ForgeKind | None = None, web_url: str | None = None
) -> ForgeRepository:
    """Locates the repository of a remote. `kind` and `web_url` are --forge and --forge-url.

    Only the public services are known by their host's name. A guess from a name such as
    github.example.com could send a token for github.com to another server.
    """
    origin, path = _split_remote(remote_url)
    prefix = ""
    if web_url:
        origin, prefix = _split_web_url(web_url)
    if not origin:
        raise InputError(
            "the Git remote is not on a server; name another with --remote, "
            "or give the forge's web address with --forge-url"
        )
    host = urlsplit(origin).hostname or ""
    kind = kind or ("github" if host.endswith(".ghe.com") else _PUBLIC_HOSTS.get(host))
    if kind is None:
        raise InputError(
            f"cannot tell which forge runs on {host}; add --forge github, gitlab or gitea, "
            "and --forge-url if its web address is another"
        )
    prefix = prefix.removesuffix(_API_PATHS[kind].lstrip("/")).rstrip("/")
    parts = path.removeprefix(f"{prefix}/").split("/")
    if kind != "gitlab":  # Only GitLab has subgroups, so any further folders lead to the server.
        prefix, parts = prefix if web_url else "/".join(parts[:-2]), parts[-2:]
    if len(parts) < 2 or any(part in ("", ".", "..") for part in parts):
        raise InputError("the Git remote's URL does not end in OWNER/NAME; check `git remote -v`")
    return ForgeRepository(kind=kind, api_url=_api_url(kind, origin, prefix), path="/".join(parts))


def _api_url(kind: ForgeKind, origin: str, prefix: str) -> str:
    host = urlsplit(origin).hostname or ""
    if kind == "github" and (host in ("github.com", "api.github.com") or host.endswith(".ghe.com")):
        return f"https://api.{host.removeprefix('api.')}"
    return f"{origin}/{prefix}".rstrip("/") + _API_PATHS[kind]


def _split_remote(url: str) -> tuple[str, str]:
    """Returns the web origin of a remote's server, if it has one, and the repository's path."""
    url = url.strip()
    if scp := _SCP_FORM.fullmatch(url):
        url = f"ssh://{scp[1]}/{scp[2]}"
    origin, path = _split(url, "the Git remote's URL")
    return origin, path.removesuffix(".git")


def _split_web_url(url: str) -> tuple[str, str]:
    if not url.lower().startswith(("https://", "http://")):
        raise InputError("--forge-url is not a web address; write it as https://git.example.com")
    return _split(url, "--forge-url")


def _split(url: str, what: str) -> tuple[str, str]:
    """Splits a URL into its web origin and path. It may hold a password, so no error quotes it."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise InputError(f"{what} is not valid; check its host and port") from None
    if "@" in parts.path + parts.query + parts.fragment and host:
        raise InputError(f"{what} is not valid; percent-encode any password in it")
    host = f"[{host}]" if ":" in host else _HOST_ALIASES.get(host, host)
    if parts.scheme in ("http", "https"):
        origin = f"{parts.scheme}://{host}" + (f":{port}" if port else "")
    else:  # SSH's port says nothing of the web server's.
        origin = f"https://{host}"
    return origin if host else "", unquote(parts.path).strip("/")
