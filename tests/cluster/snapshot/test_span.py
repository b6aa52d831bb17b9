"""The span of history that a scan of a real store reports."""

from tests.cluster.snapshot.objects import END, Space
from trimtab import render


def test_the_heading_gives_the_hour_that_the_store_has(api_server, prometheus_with):
    space = Space(api_server)
    space.deployment("web")
    space.uses("web-5d8f7c9b6-x2k4p", 0.2, 300, hours=1)
    report = space.recommend(prometheus_with(space.series).url)
    assert [time.timestamp() for time in report.window.seen] == [END - 3600, END]
    assert "\n1h of usage to" in render(report, "table")
