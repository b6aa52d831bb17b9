import pytest
from msgspec import structs

from tests.support.builders import NOW, Seen, codes, kill, plan_one, spelled, workload
from trimtab.base.times import DAY, HOUR


def killed(now, *kills, estimate="1 50Mi", **options):
    return plan_one(now, Seen(estimate, kills=kills), **options)


@pytest.mark.parametrize(
    ("now", "kills", "then"),
    [
        ("1 128Mi - 1000Mi", [kill("1000Mi", "128Mi")], "1 1200Mi - 1200Mi"),
        ("1 32Mi - 32Mi", [kill("32Mi")], "1 132Mi - 132Mi"),
        ("1 128Mi", [kill(None, "128Mi")], "1 228Mi"),
        ("1 128Mi", [kill("1000Mi", ago=5 * DAY), kill("200Mi", run=1)], "1 1200Mi"),
        ("1 128Mi", [kill("4Gi", ago=20 * DAY), kill("200Mi", run=1)], "1 300Mi"),
        ("1 4Gi - 4Gi", [kill("1000Mi")], "1 1200Mi - 4Gi"),
    ],
)
def test_the_floor_comes_from_the_largest_limit_among_recent_oom_kills(now, kills, then):
    row = killed(now, *kills)
    assert (spelled(row.recommended), row.status) == (then, "oom-killed")
    assert "oom-floor" in codes(row)


def test_a_repeat_at_the_same_size_renews_the_floor():
    old, new = kill("200Mi", ago=3 * DAY), kill("200Mi", ago=HOUR, run=1)
    assert spelled(killed("1 200Mi", old, oom_history="1d").recommended) == "1 50Mi"
    assert spelled(killed("1 200Mi", old, new, oom_history="1d").recommended) == "1 300Mi"


def test_without_samples_an_oom_kill_from_before_the_window_still_counts():
    row = killed("1 32Mi - 32Mi", kill("32Mi", ago=60 * DAY), estimate="- -")
    assert spelled(row.recommended) == "1 132Mi - 132Mi"


def test_a_floor_alone_never_lowers_a_request():
    assert spelled(killed("1 1Gi", kill("32Mi"), estimate="- -").recommended) == "1 1Gi"


def test_three_raises_that_did_not_help_are_the_last():
    kills = [kill(f"{n}Gi", ago=(9 - n) * DAY, run=n) for n in (1, 2, 3, 4)]
    row = killed("1 4Gi - 4Gi", *kills)
    assert row.recommended == row.current
    assert "oom-raises-capped" in codes(row)
    assert "oom-floor" in codes(killed("1 3Gi - 3Gi", *kills[:3]))


def test_an_oom_kill_of_unrecorded_size_raises_once_and_not_at_every_plan():
    first = killed("1 500Mi - 500Mi", kill())
    assert spelled(first.recommended) == "1 600Mi - 600Mi"
    after = workload("1 600Mi - 600Mi")
    after = structs.replace(after, pods=(structs.replace(after.pods[0], created=NOW),))
    second = killed(after, kill())
    assert second.recommended == second.current
    assert "oom-unsized" in codes(second)
