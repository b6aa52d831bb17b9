"""Debian's Chromium, driven by Playwright. The benchmarks use it too."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
# No name resolves, so neither Chromium's own services nor a faulty page can reach anything.
_OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)
        with contextlib.closing(browser):
            yield browser


def open_row(page, name):
    """The row's detail, once its charts are drawn."""
    page.get_by_role("button", name=name, exact=True).click()
    detail = page.locator(".row", has=page.get_by_text(name, exact=True)).locator("+ .detail")
    detail.locator("h3").first.wait_for()
    for chart in detail.locator(".chart").all():
        chart.locator("svg[viewBox]").wait_for()
    return detail
