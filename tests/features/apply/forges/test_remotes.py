"""Which forge and API a Git remote's URL leads to."""

import pytest

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.forges import forge_repository

GITHUB, GITLAB = "https://api.github.com", "https://gitlab.com/api/v4"
OWN = "https://git.example.com"


@pytest.mark.parametrize(
    ("remote", "kind", "api_url", "path"),
    [
        ("https://github.com/shop/deploy", "github", GITHUB, "shop/deploy"),
        ("https://x:s3cret@GitHub.com/shop/deploy.git/\n", "github", GITHUB, "shop/deploy"),
        ("git@github.com:shop/deploy.git", "github", GITHUB, "shop/deploy"),
        ("ssh://git@ssh.github.com:443/shop/deploy.git", "github", GITHUB, "shop/deploy"),
        ("shop@shop.ghe.com:shop/deploy.git", "github", "https://api.shop.ghe.com", "shop/deploy"),
        ("git@gitlab.com:shop/a/b/deploy.git", "gitlab", GITLAB, "shop/a/b/deploy"),
        ("https://codeberg.org/shop/deploy", "gitea", "https://codeberg.org/api/v1", "shop/deploy"),
    ],
)
def test_a_public_service_is_known_by_its_host(remote, kind, api_url, path):
    found = forge_repository(remote)
    assert (found.kind, found.api_url, found.path) == (kind, api_url, path)


@pytest.mark.parametrize(
    ("remote", "kind", "web_url", "api_url", "path"),
    [
        (f"{OWN}/a/b.git", "github", None, f"{OWN}/api/v3", "a/b"),
        ("ssh://git@git.example.com:2222/a/b/c.git", "gitlab", None, f"{OWN}/api/v4", "a/b/c"),
        ("http://[::1]:3000/git/a/b.git", "gitea", None, "http://[::1]:3000/git/api/v1", "a/b"),
        (f"{OWN}/lab/a/b/c.git", "gitlab", f"{OWN}/lab/", f"{OWN}/lab/api/v4", "a/b/c"),
        ("git@alias:a/b/c.git", "gitlab", f"{OWN}/api/v4", f"{OWN}/api/v4", "a/b/c"),
        ("git@work:a/b.git", None, "https://github.com", GITHUB, "a/b"),
        ("/srv/mirrors/a/b.git", "gitea", OWN, f"{OWN}/api/v1", "a/b"),
    ],
)
def test_a_self_hosted_server_is_named_by_flags(remote, kind, web_url, api_url, path):
    found = forge_repository(remote, kind, web_url)
    assert (found.api_url, found.path) == (api_url, path)


@pytest.mark.parametrize(
    ("remote", "web_url", "advice"),
    [
        ("https://x:s3cret@github.example.com/a/b", None, "add --forge"),
        ("https://x:s3cret@github.com/b", None, "OWNER/NAME"),
        ("https://github.com/a/..", None, "OWNER/NAME"),
        ("https://x:s3cret/@github.com/a/b", None, "not valid"),
        ("https://s3cret:1/@github.com/a/b", None, "percent-encode"),
        ("../deploy.git", None, "not on a server"),
        ("git@work:a/b.git", "git.example.com", "write it as https://"),
    ],
)
def test_an_unclear_remote_is_refused_without_its_password(remote, web_url, advice):
    with pytest.raises(InputError, match=advice) as caught:
        forge_repository(remote, None, web_url)
    assert "s3cret" not in str(caught.value)
