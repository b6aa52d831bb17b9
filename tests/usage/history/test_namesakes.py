"""kube-state-metrics gives an owner's kind without its API group."""

import numpy as np

from tests.cluster.snapshot.objects import END, MI, Space, rows, said, unlisted
from tests.support.history import owners

THEIRS, OURS = "StatefulSet.apps.kruise.io/web/app", "StatefulSet/web/app"


def test_a_live_pods_owner_overrides_the_metrics_and_a_gone_one_is_not_guessed(
    api_server, prometheus_with
):
    space = Space(api_server)
    space.pod("web-0", unlisted("apps.kruise.io/v1beta1", "StatefulSet", "web"))
    space.pod("web-1", space.controller("StatefulSet", "web"))
    for number, mebibytes in enumerate((100, 200, 300, 400)):
        space.uses(f"web-{number}", 0.1, mebibytes)
    times = np.arange(END - 7200, END, 60) * 1000
    for pod in ("web-0", "web-1", "web-2"):
        space.series += owners(space.name, pod, times, "StatefulSet/web")

    report = space.recommend(prometheus_with(space.series).url)
    peaks = {name: row.usage.memory_max for name, row in rows(report).items()}
    assert peaks == {THEIRS: 100 * MI, OURS: 200 * MI}
    assert "web-2" in said(report, "unattributed")
    assert "web-3" in said(report, "unattributed")
