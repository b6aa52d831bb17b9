import numpy as np
import pytest

from tests.support.builders import NOW, kill, workload
from trimtab.base.resources import MI
from trimtab.base.series import Readings
from trimtab.base.times import MINUTE, Span
from trimtab.features.recommend.logic.namespaces import subjects
from trimtab.k8s.attribution import OwnerLink
from trimtab.k8s.oom_kills import LONGEST_GAP, OomKillSeries, distinct, oom_kills_in
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner
from trimtab.usage.profiling.history import History


@pytest.mark.parametrize(("gap", "sightings"), [(LONGEST_GAP, 1), (LONGEST_GAP + 1, 2)])
def test_a_kill_is_judged_by_no_more_than_a_reader_looks_back_and_counts_once(gap, sightings):
    times = np.array([0, MINUTE, MINUTE + gap])
    series = OomKillSeries(
        last_killed=Readings(times[1:], np.ones(2)), restarts=Readings(times, np.array([0, 1, 1]))
    )
    kills = oom_kills_in(series, "web-0", "uid", "app")
    assert [kill.time for kill in kills] == times[1:].tolist()[:sightings]
    assert [kill.time for kill in distinct(kills)] == [MINUTE]


@pytest.mark.parametrize(("recorded", "counted"), [("32Mi", 32 * MI), (None, 132 * MI)])
def test_a_pod_resized_since_its_kill_does_not_change_the_recorded_limit(recorded, counted):
    in_status = kill("132Mi", ago=10 * MINUTE)
    scraped = kill(recorded, ago=9 * MINUTE)
    web = workload("1 132Mi - 132Mi", kills=[in_status])
    link = OwnerLink(Owner("Pod", scraped.pod), web.key)
    history = History(links=frozenset([link]), oom_kills=(scraped,))
    (subject,) = subjects(Namespace("shop", (web,)), [web], history, Span(0, NOW), {}).values()
    assert [(each.time, each.limit) for each in subject.oom_kills] == [(in_status.time, counted)]
