import contextlib
import os

import pytest
from playwright.sync_api import expect

from tests.features.recommend.html.browser import CHROMIUM, chromium
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.output.html.page import render
from trimtab.features.recommend.workflow.study import study

expect.set_options(timeout=30_000)  # as for every other wait, since CI machines stall


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser(demo):
    if not CHROMIUM:
        reason = "Chromium is missing: apt-get install chromium"
        if os.environ.get("TRIMTAB_REQUIRE_LAB") == "1":
            pytest.fail(f"TRIMTAB_REQUIRE_LAB=1, but {reason}", pytrace=False)
        pytest.skip(reason)
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def demo():
    return study(RecommendOptions({"demo": True}))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a Study, a Report or a page's text from a file. Any error or request fails the test."""
    file, faults = tmp_path / "report.html", []

    def visit(source, **options):
        file.write_text(source if isinstance(source, str) else render(source), encoding="utf-8")
        page = stack.enter_context(contextlib.closing(browser.new_context(**options))).new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url == file.as_uri() or faults.append(request))
        page.goto(file.as_uri())
        return page

    with contextlib.ExitStack() as stack:
        yield visit
    assert not faults
