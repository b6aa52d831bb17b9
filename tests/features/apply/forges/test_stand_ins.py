"""The clients of GitHub and GitLab, against stand-ins that are written from their API docs."""

import contextlib
import logging
import traceback

import pytest
from msgspec.structs import replace

from tests.cluster.client.helpers import CA, in_loop, server_tls, serving_bytes
from tests.cluster.client.test_proxies import USERINFO, connect_proxy
from tests.support.forges import Answer, stand_in
from trimtab.base.errors import InputError, SourceError
from trimtab.features.apply.workflow.forges import connect

BRANCH = "trimtab/sizes"
NEW = {"branch": BRANCH, "base": "main", "title": "Resize", "body": "Saves 2 cores."}
SCOPES = {"github": "Pull requests", "gitlab": "scope `api`"}


@pytest.fixture(params=["github", "gitlab"])
def kind(request):
    return request.param


@pytest.fixture
def server(kind):
    with stand_in(kind) as running:
        yield running


def connected(server, token=None, **changes):
    """Connects with a clock that only notes each wait, in `server.waits`."""
    server.waits = []

    async def sleep(seconds):
        server.waits.append(seconds)

    return connect(replace(server.repository, **changes), token or server.token, sleep)


async def failure(server, token=None, **changes):
    """Returns the error with which opening a request ends, with all that a traceback shows."""
    with pytest.raises(SourceError) as caught:
        async with connected(server, token, **changes) as forge:
            await forge.open(**NEW)
    return "".join(traceback.format_exception(caught.value))


@in_loop
async def test_a_request_is_opened_updated_and_closed(server):
    server.default_branch = "trunk"
    async with connected(server) as forge:
        assert await forge.default_branch() == "trunk"
        assert await forge.requests_of(BRANCH) == []
        opened = await forge.open(**NEW)
        assert (opened.number, opened.state, opened.branch) == (1, "open", BRANCH)
        assert (opened.base, opened.body, opened.head_commit) == ("main", NEW["body"], "a" * 40)
        assert opened.url.startswith(f"{server.url}/{server.path}/")
        updated = await forge.update(opened, title="Résumé", body="{owner} → 3 cores")
        assert await forge.requests_of(BRANCH) == [updated]
        assert (await forge.close(updated)).state == "closed"
    (stored,) = server.requests
    assert [stored[key] for key in ("state", "title", "body")] == [
        "closed",
        "Résumé",
        "{owner} → 3 cores",
    ]


@in_loop
async def test_closing_can_change_the_text_in_the_same_call(server):
    server.add(BRANCH)
    async with connected(server) as forge:
        await forge.close((await forge.requests_of(BRANCH))[0], body="No longer needed.")
    assert (len(server.writes), server.requests[0]["body"]) == (1, "No longer needed.")


@in_loop
async def test_every_page_is_read_and_forks_and_other_branches_are_left_out(server):
    server.add(BRANCH, "closed")
    server.add(BRANCH, "merged")
    server.add(f"{BRANCH}-2")
    server.add(BRANCH)
    for number in range(230):
        server.add(BRANCH, fork="live" if number % 2 else "deleted")
    async with connected(server) as forge:
        found = [(each.number, each.state) for each in await forge.requests_of(BRANCH)]
    assert found == [(4, "open"), (2, "merged"), (1, "closed")]
    assert [call.query["page"] for call in server.calls[1:]] == ["1", "2", "3"]


@in_loop
async def test_a_merge_request_that_is_being_merged_is_not_taken_as_declined():
    with stand_in("gitlab") as server:
        server.add(BRANCH, "locked")
        async with connected(server) as forge:
            assert (await forge.requests_of(BRANCH))[0].state == "open"


@in_loop
async def test_a_list_without_an_end_is_refused(server, monkeypatch):
    monkeypatch.setattr("trimtab.features.apply.workflow.forges.api._MAX_PAGES", 5)
    async with connected(server) as forge:
        server.fault = lambda call: Answer(200, [], {"X-Next-Page": 2})
        with pytest.raises(SourceError, match="over 5 pages"):
            await forge.requests_of(BRANCH)


@in_loop
async def test_a_link_to_the_next_page_on_another_host_is_not_followed(server, kind):
    server.largest_page = 1
    server.add(BRANCH, "closed")
    server.add(BRANCH)
    with stand_in(kind) as other:
        server.link_url = other.url
        async with connected(server) as forge:
            assert len(await forge.requests_of(BRANCH)) == 2
    assert other.calls == []


@in_loop
async def test_a_renamed_repository_is_followed_on_its_own_host_only(server, kind):
    server.old_path = "former/name"
    server.add(BRANCH, "closed")
    async with connected(server, path="former/name") as forge:
        assert len(await forge.requests_of(BRANCH)) == 1
        assert (await forge.open(**NEW)).number == 2
    with stand_in(kind) as other:
        server.link_url = other.url
        assert "redirect, which is not followed" in await failure(server, path="former/name")
        server.fail(Answer(307, {}, {"Location": other.api_url}), method="POST")
        assert "redirect, which is not followed" in await failure(server)
    assert other.calls == []


def spent(kind, seconds):
    """Answers that the quota is spent, by a clock that is years behind this machine's."""
    status, prefix = (403, "X-RateLimit") if kind == "github" else (429, "RateLimit")
    headers = {f"{prefix}-Remaining": 0, f"{prefix}-Reset": 1_700_000_000 + seconds}
    return Answer(status, b"Retry later", headers | {"Date": "Tue, 14 Nov 2023 22:13:20 GMT"})


@in_loop
async def test_rate_limits_are_waited_out_for_as_long_as_they_say(server, kind, caplog):
    unstated = Answer(403, {"message": "You have exceeded a secondary rate limit."})
    server.fail(unstated, Answer(429, b"", {"Retry-After": 7}), spent(kind, 30), method="POST")
    with caplog.at_level(logging.DEBUG):
        async with connected(server) as forge:
            await forge.open(**NEW)
    assert (server.waits, len(server.requests)) == ([60, 7, 31], 1)
    assert "waiting 31 s" in caplog.text and server.token not in caplog.text


@in_loop
async def test_a_long_rate_limit_ends_the_run_at_once(server, kind):
    server.fail(spent(kind, 3000))
    assert "another 3,001 s" in await failure(server)
    assert server.waits == []


@in_loop
async def test_a_rate_limit_that_never_ends_is_waited_for_five_minutes_at_most(server):
    server.fault = lambda call: Answer(429, b"", {"Retry-After": 0})
    assert "run again later" in await failure(server)
    assert sum(server.waits) <= 300 and len(server.calls) < 10


@in_loop
async def test_a_refused_token_is_told_what_it_needs(server, kind):
    refused = await failure(server, "made-up-expired-token")
    assert "refused the token" in refused and len(server.calls) == 1
    weak = await failure(server, server.read_only_token)
    assert "denied access" in weak and len(server.writes) == 1
    hidden = await failure(server, path="shop/secret")
    assert "hides it from this token" in hidden
    assert all(SCOPES[kind] in each and "made-up" not in each for each in (refused, weak, hidden))


@pytest.mark.parametrize("status", [200, 302, 400, 401, 403, 422, 500])
@in_loop
async def test_a_server_that_quotes_the_token_does_not_get_it_shown(server, status):
    said = f"bad {server.token}\x1b[2J"
    body = {"message": said, "errors": [{"message": said}], "error_description": said}
    server.fault = lambda call: Answer(status, body, {"Location": f"/{server.token}"})
    shown = await failure(server)
    assert server.token not in shown and "\x1b" not in shown


@in_loop
async def test_a_pasted_token_may_end_in_a_line_break_but_not_hold_one(server):
    async with connected(server, f"{server.token}\r\n") as forge:
        assert await forge.default_branch() == "main"
    with pytest.raises(InputError, match="one line"):
        await failure(server, "made-up\ntoken")


@pytest.mark.parametrize("fault", ["lose", "drop", Answer(502, b"Bad Gateway")])
@in_loop
async def test_a_failed_create_leaves_exactly_one_request(server, fault):
    server.fail(fault, method="POST")
    async with connected(server) as forge:
        assert await forge.requests_of(BRANCH) == []
        assert (await forge.open(**NEW)).number == 1
    assert (len(server.requests), len(server.writes)) == (1, 1 if fault == "lose" else 2)


@in_loop
async def test_a_request_that_another_run_has_just_opened_is_returned(server):
    async with connected(server) as forge:
        assert await forge.requests_of(BRANCH) == []
        server.add(BRANCH, fork="live")
        server.add(BRANCH)
        server.add(BRANCH, base="release")
        assert (await forge.open(**NEW)).number == 2


@pytest.mark.parametrize("method", ["GET", "POST"])
@in_loop
async def test_a_failing_server_gets_three_attempts(server, method):
    server.fail(*[Answer(500, b"Oops")] * 9, method=method)
    assert "500: Oops; try again later" in await failure(server)
    assert server.waits == [1, 4]


@in_loop
async def test_the_cause_of_an_invalid_request_is_shown():
    with stand_in("github") as server:
        async with connected(server) as forge:
            with pytest.raises(SourceError, match="Validation Failed: body is too long"):
                await forge.open(**NEW | {"body": "x" * (forge.longest_body + 1)})
            await forge.open(**NEW | {"body": "x" * forge.longest_body})


@in_loop
async def test_a_login_page_is_not_taken_for_the_api(server):
    server.fail(Answer(200, b"<html>Sign in</html>"))
    assert "check --forge and --forge-url" in await failure(server)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "GIT_SSL_CAINFO"])
@in_loop
async def test_a_private_ca_and_a_proxy_come_from_the_usual_variables(variable, monkeypatch):
    monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)
    address = {"api_url": "https://hidden.invalid/api/v4"}  # only the proxy knows this name
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(stand_in("gitlab", tls=server_tls("hidden.invalid")))
        async with serving_bytes(connect_proxy(server.url)) as proxy:
            monkeypatch.setenv("HTTPS_PROXY", f"http://{USERINFO}@{proxy}")
            assert "GIT_SSL_CAINFO" in await failure(server, **address)
            assert server.calls == []
            monkeypatch.setenv(variable, stack.enter_context(CA.cert_pem.tempfile()))
            async with connected(server, **address) as forge:
                assert (await forge.open(**NEW)).number == 1
