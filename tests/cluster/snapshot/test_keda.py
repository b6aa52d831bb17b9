"""A paused ScaledObject, whose HPA KEDA has deleted, still ties a request to its trigger."""

import pytest

from tests.cluster.snapshot.objects import Space, said

pytestmark = pytest.mark.lab


def test_a_trigger_is_converted_although_no_hpa_exists(api_server, prometheus_with):
    space = Space(api_server)
    space.deployment("api")
    space.scaled_object("events", "api")
    space.uses("api-5d8f7c9b6-x2k4p", 0.2, 300)
    (row,) = space.recommend(prometheus_with(space.series).url).containers
    (conversion,) = row.conversions
    assert (conversion.target.name, conversion.index) == ("events", 1)
    assert conversion.average_value == 0.5
    hidden = space.snapshot(space.user("pods", "deployments", "horizontalpodautoscalers"))
    assert "`list` on scaledobjects.keda.sh" in said(hidden, "skipped-check")
