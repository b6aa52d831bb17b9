"""Tests routine sizing: delays, bounds, windows, start-up CPU, hourly CPU and skipping."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.operator.automation.world import World
from tests.support import builders
from tests.support.builders import NOW, Seen, hpa, limit_range, quota
from trimtab.base.errors import InputError
from trimtab.base.resources import MI, Amounts
from trimtab.base.series import Rates, Readings
from trimtab.base.times import DAY, HOUR, MINUTE, Span, parse_time
from trimtab.cluster.guard.model import Rules
from trimtab.features.apply.model.status import RolloutStatus
from trimtab.features.apply.readers.status import progress_of
from trimtab.k8s.crds.automation import AutomationSpec, ChangeWindow, ObservedRisk
from trimtab.k8s.crds.policies import CustomResourceMetadata, PolicyObject
from trimtab.k8s.workloads import Owner
from trimtab.operator.automation.logic.decisions import decide, expiry
from trimtab.operator.automation.logic.forecast import count_outcomes, forecast_usage
from trimtab.operator.automation.logic.settings import read_automation
from trimtab.operator.policies import Policies
from trimtab.sizing.estimates import Subject
from trimtab.usage.profiling.reduce import reduce_usage
from trimtab.usage.samples import PodUsage


def test_the_first_figure_is_used_at_once_and_then_nothing_is_written():
    world = World(replicas=2)
    assert world.sizing_pass("200m 300Mi") == ["routine"] * 2
    assert (world.sizes, world.new_pod) == (["200m 300Mi"] * 2, "200m 300Mi")
    world.reconcile()
    assert world.status.saved == Amounts(1.6, 2 * 724 * MI)
    writes = world.writes
    for wobble in ("205m 305Mi", "190m 290Mi", "215m 301Mi"):
        assert world.sizing_pass(wobble) == []
    assert world.writes == writes


def test_it_rises_at_once_and_falls_to_the_most_that_was_wanted_during_the_delay():
    world = World(lower_after="1h")
    world.sizing_pass("200m 300Mi")
    world.sizing_pass("800m 300Mi")
    for cores in ("100m", "400m", "100m", "100m"):
        assert world.sizing_pass(f"{cores} 300Mi") == []
    assert world.sizes == ["800m 300Mi"]
    world.sizing_pass("100m 300Mi")
    assert world.sizes == ["400m 300Mi"]


def test_a_return_to_the_old_level_starts_the_delay_again():
    world = World(lower_after="1h")
    for cores in ("800m", "100m", "100m", "100m", "790m", "100m", "100m", "100m"):
        world.sizing_pass(f"{cores} 300Mi")
    assert world.sizes == ["800m 300Mi"]


def test_thin_or_stale_history_lowers_nothing_but_may_raise():
    world = World(lower_after="0")
    world.sizing_pass(Seen("200m 2Gi", history=HOUR))
    world.sizing_pass(Seen("200m 200Mi", history=HOUR))
    assert world.sizes == ["1 2Gi"]
    world = World(lower_after="2h")
    world.sizing_pass("500m 300Mi")
    world.sizing_pass("100m 300Mi")
    assert world.reconcile(3 * HOUR) == []  # its source has been down since


@pytest.mark.parametrize(
    "state", [{"finished": False}, {"blocker": "paused"}, {"blocker": "steps"}]
)
def test_a_pod_in_a_rollout_may_rise_but_not_fall(state):
    world = World()
    world.progress = RolloutStatus(**state)
    world.sizing_pass("200m 2Gi")
    assert world.sizes == ["1 2Gi"]


@pytest.mark.parametrize(("updated", "size"), [(1, "1 1Gi"), (2, "200m 1Gi")])
@pytest.mark.parametrize(
    ("kind", "strategy"),
    [
        ("StatefulSet", {"rollingUpdate": {"partition": 1}}),
        ("StatefulSet", {"type": "OnDelete"}),
        ("DaemonSet", {"type": "OnDelete"}),
    ],
)
def test_no_pod_falls_while_some_are_kept_on_an_older_template(kind, strategy, updated, size):
    status = {"replicas": 2, "availableReplicas": 2, "updatedReplicas": updated}
    if kind == "DaemonSet":
        status = {"desiredNumberScheduled": 2, "updatedNumberScheduled": updated}
    body = {"metadata": {}, "spec": {"replicas": 2, "updateStrategy": strategy}, "status": status}
    world = World()
    world.progress = progress_of(kind, body, body)
    world.sizing_pass("200m 1Gi")
    assert world.sizes == [size]


def test_at_creation_leaves_running_pods_and_gives_no_start_up_cpu():
    world = World(mode="AtCreation")
    assert world.sizing_pass("200m 300Mi", startup=0.9) == []
    assert (world.new_pod, world.state.startup_cpu) == ("200m 300Mi", None)


def test_a_lowered_maximum_does_not_wait():
    world = World()
    world.sizing_pass("3 300Mi")
    world.settings = builders.settings(max_cpu="2")
    world.reconcile()
    assert world.sizes == ["2 300Mi"]


def test_in_the_hourly_mode_new_pods_follow_a_slightly_lower_maximum():
    world = World(hourly_cpu=True)
    world.sizing_pass("2100m 300Mi", hourly=0.1)
    world.settings = builders.settings(max_cpu="2")
    world.reconcile()
    assert world.new_pod == "2 300Mi"


def test_neighbours_that_fill_the_quota_shrink_no_pod_below_its_need():
    world = World("100m 1Gi", replicas=2, lower_after="0")
    world.template = replace(world.template, surges=True)
    for used, need in (("2Gi", "2Gi"), ("10Gi", "2Gi"), ("10Gi", "1600Mi")):
        world.surroundings = {"quotas": [quota("- 10Gi", f"- {used}")]}
        world.sizing_pass(f"100m {need}")
        assert world.sizes == [f"100m {need}"] * 2


def test_a_raise_does_not_use_up_the_quota_for_itself():
    world = World(lower_after="0")
    for used in ("1", "1500m", "1500m"):
        world.surroundings = {"quotas": [quota("1500m -", f"{used} -")]}
        world.sizing_pass("3 1Gi")
        assert world.sizes == ["1500m 1Gi"]


@pytest.mark.parametrize(
    ("template", "seen", "size"),
    [
        ("1 1Gi 1 1Gi", "200m 300Mi", "1 1Gi 1 1Gi"),
        ("100m 1Gi 100m 1Gi", "300m 300Mi", "300m 1Gi 300m 1Gi"),
        ("1 1Gi 2 2Gi", "200m 300Mi", "200m 300Mi 2 2Gi"),
        ("100m 1Gi 200m 1Gi", "300m 1Gi", "299m 1Gi 300m 1Gi"),
        ("- -", "200m 300Mi", "- -"),
    ],
)
def test_limits_and_the_qos_class_are_kept(template, seen, size):
    world = World(template)
    world.sizing_pass(seen)
    assert world.sizes == [size]


def test_a_fitted_limit_does_not_make_a_pod_guaranteed():
    world = World("500m 1Gi 500m 2Gi", options={"limits": "fit"})
    world.sizing_pass("1306m 1021Mi")
    assert world.new_pod == "1306m 1023Mi 1306m 1Gi"


def test_a_resource_under_a_utilization_target_never_changes():
    world = World()
    world.template = replace(world.template, autoscalers=hpa())
    world.sizing_pass("200m 300Mi", startup=2)
    assert (world.sizes, world.new_pod, world.state.startup_cpu) == (["1 300Mi"], "1 300Mi", None)
    assert world.codes == {"hpa"}


def test_a_new_hpa_reaches_the_webhook_even_with_no_history_and_gets_the_templates_requests():
    world = World()
    world.sizing_pass("200m 300Mi", startup=2)
    world.template, world.forecasts = replace(world.template, autoscalers=hpa()), {}
    assert (world.reconcile(), world.sizes) == (["give-back"], ["1 300Mi"])
    assert (world.new_pod, world.state.startup_cpu) == ("1 300Mi", None)
    assert world.sizing_pass("3 300Mi") + world.sizing_pass("100m 300Mi", after=DAY) == []


def test_under_an_hpa_no_pod_is_lowered_nor_raised_to_a_newer_template():
    larger, older = World(), World()
    larger.sizing_pass("2 300Mi")
    larger.template = replace(larger.template, autoscalers=hpa())
    older.template = larger.template
    older.sizing_pass("200m 300Mi")
    older.set_template("2 300Mi")
    assert larger.sizing_pass("200m 300Mi") + older.sizing_pass("200m 300Mi") == []


@pytest.mark.parametrize(
    ("code", "inputs", "workload"),
    [
        ("vpa", {"vpa": "web"}, {}),
        ("protected-namespace", {"rules": Rules(protected=frozenset({"shop"}))}, {}),
        ("opted-out", {}, {"annotations": {"trimtab.dev/opt-out": "yes"}}),
        ("change-at", {}, {"target": None, "change_at": "Change it in its Kafka."}),
        ("change-at", {}, {"primary": Owner("Deployment", "web-primary")}),
    ],
)
def test_it_skips_a_workload_and_says_why(code, inputs, workload):
    world = World()
    world.input_fields, world.template = inputs, replace(world.template, **workload)
    assert world.sizing_pass("200m 300Mi") == []
    assert world.status.stands_back.code == code


def test_what_a_vpa_saves_is_not_counted():
    world = World()
    world.sizing_pass("200m 300Mi")
    world.input_fields = {"vpa": "web"}
    world.reconcile()
    assert world.status.saved == Amounts()


def test_a_pod_that_someone_else_resized_is_theirs():
    world = World(replicas=2)
    world.change(0, resized_by_others=True)
    world.sizing_pass("200m 300Mi")
    assert (world.sizes, world.codes) == (["1 1Gi", "200m 300Mi"], {"resized-by-others"})


def test_a_new_template_is_used_as_it_is_until_the_delay_has_passed():
    world = World()
    world.sizing_pass("200m 300Mi")
    world.set_template("2 2Gi")
    world.reconcile()
    assert world.state.template == world.state.new_pod == builders.resources("2 2Gi")


def test_start_up_cpu_is_kept_until_ready_and_then_given_back_outside_any_window():
    world = World(windows=(ChangeWindow("22:00", "23:00"),))  # NOW is 22:14
    world.surroundings = {"ranges": [limit_range(most="1500m -")]}
    world.set_template("1 1Gi 1500m -")
    world.pods.clear()
    world.sizing_pass("100m 300Mi", startup=2)
    world.now += 3 * HOUR
    world.spawn(ready=False)
    assert (world.reconcile(0), world.sizes) == ([], ["1500m 300Mi 1500m -"])
    assert world.requeue_at == world.now + 2000
    world.change(ready=True)
    assert (world.reconcile(), world.sizes) == (["give-back"], ["100m 300Mi 1500m -"])


def test_outside_its_window_nothing_routine_changes_and_it_wakes_for_the_next():
    world = World(windows=(ChangeWindow("02:00", "04:00"),))
    assert (world.sizing_pass("3 1Gi"), world.new_pod) == ([], "1 1Gi")
    assert world.codes == {"outside-window"}
    opens = expiry(world.inputs(), world.now)
    assert opens == parse_time("2023-11-15T02:00:00Z")
    world.sizing_pass("3 1Gi", after=opens - world.now)
    assert world.sizes == ["3 1Gi"]
    world.sizing_pass("3 1Gi", after=12 * HOUR)
    assert (world.sizes, world.codes) == (["3 1Gi"], set())


@pytest.mark.parametrize(
    ("moment", "wait"),
    [
        ("2026-01-04T20:59:00Z", MINUTE),  # Sunday, 21:59 in Berlin
        ("2026-01-05T04:59:00Z", 0),  # across midnight, and the week's end
        ("2026-01-05T05:00:00Z", 6 * DAY + 16 * HOUR),
        ("2026-07-05T20:00:00Z", 0),  # summer time
    ],
)
def test_a_window_goes_by_its_zones_clock(moment, wait):
    spec = AutomationSpec((ChangeWindow("22:00", "6:00", ("Sun",)),), "Europe/Berlin")
    assert read_automation("InPlace", spec).until_window(parse_time(moment)) == wait


@pytest.mark.parametrize(
    ("field", "given"),
    [
        ("timeZone", {"time_zone": "../Berlin"}),
        ("timeZone", {"time_zone": "Europe"}),
        ("windows", {"windows": (ChangeWindow("25:00", "1:00"),)}),
        ("lowerAfter", {"lower_after": "soon"}),
        ("maxOomRaises", {"max_oom_raises": 0}),
        ("hourlyCpu", {"hourly_cpu": True, "windows": (ChangeWindow("1:00", "2:00"),)}),
    ],
)
def test_a_wrong_block_names_its_field(field, given):
    with pytest.raises(InputError, match=f"automation.{field}"):
        read_automation("InPlace", AutomationSpec(**given))


def _days(cores_at, end):
    times = np.arange(end - 7 * DAY, end, 5 * MINUTE)
    cores = cores_at(times) * np.random.default_rng(0).uniform(0.95, 1.05, len(times))
    rates, memory = Rates(times, cores, np.full(len(times), 5 * MINUTE)), np.full(len(times), 1e8)
    workload, window = builders.workload("1 1Gi"), Span(end - 7 * DAY, end)
    profile = reduce_usage([PodUsage("web-0", rates, Readings(times, memory))], window)
    return Subject(workload, workload.spec.containers[0], window), profile


def test_the_hourly_mode_raises_ahead_of_a_daily_peak_and_new_pods_fit_that_peak():
    world, midnight, found = World("4 1Gi", hourly_cpu=True), NOW // DAY * DAY + DAY, {}
    for hour in (3, 8.25):
        world.now = midnight + int(hour * HOUR)
        days = _days(lambda t: np.where(abs(t % DAY - 13 * HOUR) < 4 * HOUR, 2, 0.2), world.now)
        forecast = forecast_usage(*days, world.settings.risk, hourly=True, counted=None)
        world.forecasts = {"app": forecast._replace(daily=Amounts(2.2))}
        world.reconcile(0)
        found[hour] = world.pods[0].sizes()["app"].requests.cpu
        assert world.state.new_pod.requests.cpu >= 2.2
    assert found[3] < 0.3 < 2 < found[8.25]  # the peak begins at 9


def test_the_observed_risk_is_the_same_however_often_it_is_counted():
    start, risk = NOW // DAY * DAY, builders.settings().risk
    results = []
    for every in (45 * MINUTE, 3 * DAY):
        counted = ObservedRisk(start)
        for now in range(start + every, start + 3 * DAY + 1, every):
            days = _days(lambda t: np.where(t % DAY < 6 * HOUR, 2, 0.2), now)
            forecast = forecast_usage(*days, risk, hourly=False, counted=counted)
            counted = count_outcomes(counted, forecast, Amounts(1, 9e7))
        results.append(counted)
    assert results[0] == results[1]
    assert (counted.cpu_periods, counted.cpu_periods_over) == (864, 216)
    assert (counted.memory_days, counted.memory_days_over) == (3, 3)


@pytest.mark.parametrize(("gap", "periods"), [(30 * MINUTE, 5), (20 * HOUR, 0)])
def test_the_days_use_is_not_judged_against_the_nights_request(gap, periods):
    world = World(hourly_cpu=True)
    world.sizing_pass("2 1Gi", hourly=0.2)
    world.now += gap
    days = _days(lambda t: np.full(len(t), 2), world.now)
    forecast = forecast_usage(
        *days, world.settings.risk, hourly=False, counted=world.state.outcomes
    )
    world.forecasts = {"app": forecast._replace(daily=Amounts(2.2))}
    status = decide(world.inputs(), world.status, None, world.now).status
    assert status.containers[0].outcomes.cpu_periods_over == periods


@pytest.mark.parametrize(("allowed", "reason"), [((), "NotAllowed"), (("automation",), "Accepted")])
def test_a_policy_automates_only_with_the_charts_permissions(allowed, reason):
    policy, workload = (
        PolicyObject(CustomResourceMetadata("own", "shop"), {"mode": "InPlace"}),
        World().template,
    )
    policies = Policies(None, [policy], allowed)
    assert (policies.ready(policy).reason, bool(policies.automation_of(workload))) == (
        reason,
        bool(allowed),
    )
    assert policies.effective(workload).settings  # it recommends either way
