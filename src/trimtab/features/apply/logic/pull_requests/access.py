"""Chooses the token for a forge, so that no token goes to a host that it is not meant for."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from trimtab.base.errors import InputError
from trimtab.features.apply.model.forge import ForgeRepository

# A forge's own CI and command line set these variables to the server that their token is for.
_SERVER_VARIABLES = {
    "github": ("GH_HOST", "GITHUB_SERVER_URL"),
    "gitlab": ("GITLAB_HOST", "CI_SERVER_URL"),
    "gitea": ("GITEA_SERVER_URL",),
}


def choose_token(repository: ForgeRepository, environment: Mapping[str, str]) -> str:
    """Returns the token for a repository's host, from the variables that its forge's tools use."""
    kind, host = repository.kind, _host(repository.api_url)
    named = next((each for each in _SERVER_VARIABLES[kind] if environment.get(each)), None)
    is_named = named is not None and _host(environment[named]) == host
    if kind != "github":
        if named and not is_named:
            raise InputError(
                f"{named} says that the token is for another server than {host}; if it is for "
                f"{host}, set {_SERVER_VARIABLES[kind][0]}={host}"
            )
        variables = ["GITLAB_TOKEN"] if kind == "gitlab" else ["GITEA_TOKEN", "FORGEJO_TOKEN"]
    elif host == "github.com" or host.endswith(".ghe.com"):
        # In another server's Actions, GITHUB_TOKEN is that server's own token.
        is_foreign = _host(environment.get("GITHUB_SERVER_URL") or host) != host
        variables = ["GH_TOKEN"] if is_foreign else ["GH_TOKEN", "GITHUB_TOKEN"]
    else:
        variables = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
        variables += ["GH_TOKEN", "GITHUB_TOKEN"] if is_named else []
    for variable in variables:
        if token := environment.get(variable, "").strip():
            if not (token.isascii() and token.isprintable()) or " " in token:
                raise InputError(f"{variable} holds more than a token; copy the token again")
            return token
    raise InputError(
        f"there is no token for {host}; set {variables[0]} to one that may push to "
        f"{repository.path} and open pull requests"
    )


def is_forge_address(git_url: str, repository: ForgeRepository) -> bool:
    """Says whether Git reaches a remote over HTTP at the very server that the token is for."""
    if not git_url.startswith(("https://", "http://")):
        return False
    git, api = urlsplit(git_url), urlsplit(repository.api_url)
    return (git.scheme, git.port) == (api.scheme, api.port) and git.hostname == _host(api.geturl())


def _host(address: str) -> str:
    """Returns the host of a URL or of a bare name. GitHub's API counts as GitHub's own host."""
    try:
        host = urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""
    is_github = host == "api.github.com" or host.endswith(".ghe.com")
    return host.removeprefix("api.") if is_github else host
