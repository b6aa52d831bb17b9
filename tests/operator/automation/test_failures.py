"""Tests the responses to OOM kills, harmful reductions and full nodes."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.operator.automation.world import World
from tests.support import builders
from tests.support.builders import Seen, kill
from trimtab.base.resources import MI
from trimtab.base.times import DAY, HOUR, MINUTE, Span
from trimtab.features.apply.logic.desired import SizeChange, size_changes
from trimtab.features.apply.logic.health import HealthMonitor
from trimtab.k8s.crds.automation import ChangeWindow
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.operator.automation.logic.decisions import decide
from trimtab.operator.automation.logic.rollbacks import harmful_changes

SMALL = "100m 64Mi - 64Mi"


def test_an_oom_kill_raises_every_pod_at_once_and_only_once_even_outside_the_window():
    world = World(SMALL, replicas=2, windows=(ChangeWindow("02:00", "04:00"),))
    world.sizing_pass("100m 10Mi")
    world.oom_kill()
    assert world.reconcile(0) == ["harm"] * 2
    for _ in range(3):  # its old OOM kill now seems to be at 164Mi, to the pass as well
        assert (
            world.sizing_pass(Seen("100m 10Mi", kills=world.live_workload().pods[0].oom_kills))
            == []
        )
    assert (world.sizes, world.new_pod) == (["100m 164Mi - 164Mi"] * 2, "100m 164Mi - 164Mi")
    assert world.status.counts.oom_kills == 1


def test_raises_stop_at_the_cap_and_are_not_forgotten():
    world = World(SMALL, max_oom_raises=2, lower_after="0")
    for _ in range(5):
        world.oom_kill()
        world.sizing_pass("100m 10Mi", after=0)
    world.change(ready=True)
    world.sizing_pass("100m 10Mi", after=13 * DAY)
    assert (world.sizes, world.new_pod) == (["100m 264Mi - 264Mi"], "100m 264Mi - 264Mi")
    world.oom_kill()
    world.sizing_pass("100m 10Mi")
    assert world.codes == {"oom-raises-capped"}


def _nearly_full(world):
    peak = int(world.pods[0].sizes()["app"].limits.memory / MI * 0.98)
    return Seen(f"100m {int(peak * 1.1)}Mi", used=f"80m {peak}Mi")


def test_past_the_cap_a_leak_is_not_followed_until_its_oom_kills_are_forgotten():
    world = World("100m 512Mi - 1Gi", max_oom_raises=1)
    for _ in range(6):
        world.oom_kill()
        world.sizing_pass(Seen("100m 100Mi") if not world.status else _nearly_full(world))
    assert (world.sizes, world.codes) == (["100m 1229Mi - 1229Mi"], {"oom-raises-capped"})
    world.sizing_pass(_nearly_full(world), after=15 * DAY)
    assert world.state.running.limits.memory > 1229 * MI


def _capped():
    world = World(SMALL, max_oom_raises=1)
    for _ in range(2):
        world.oom_kill()
        world.sizing_pass("100m 10Mi")
    assert (world.new_pod, world.codes) == ("100m 164Mi - 164Mi", {"oom-raises-capped"})
    return world


def test_past_the_cap_a_higher_minimum_is_still_met():
    world = _capped()
    world.settings = builders.settings(min_memory="1Gi")
    world.sizing_pass("100m 10Mi")
    assert world.sizes == ["100m 1Gi - 1Gi"]


def test_without_history_an_old_cap_is_forgotten_too():
    world = _capped()
    world.now, world.forecasts = world.now + 60 * DAY, {}
    world.oom_kill()
    assert (world.reconcile(), world.sizes) == (["harm"], ["100m 264Mi - 264Mi"])


def test_without_history_an_oom_kill_raises_from_the_present_size_and_not_to_the_templates():
    world = World("1 4Gi")
    world.sizing_pass("100m 500Mi")
    world.forecasts = {}
    world.oom_kill()
    assert (world.reconcile(), world.sizes) == (["harm"], ["100m 600Mi"])


def test_without_oom_kills_a_limit_stops_rising_once_the_request_is_at_its_maximum():
    world, limits = World("100m 512Mi - 1Gi", options={"max_memory": "2Gi"}), []
    for _ in range(16):
        world.sizing_pass(_nearly_full(world))
        limits.append(world.state.running.limits.memory)
    assert len(set(limits[8:])) == 1 and 2048 * MI <= limits[-1] < 1.15 * 2048 * MI


def test_an_oom_kill_in_a_running_job_counts_though_its_pods_are_not_read():
    world = World(SMALL)
    world.template = replace(world.template, batch=True)
    world.sizing_pass("100m 10Mi")
    world.oom_kill()
    unread = replace(world.live_workload(), pods=())
    assert decide(world.inputs(), world.status, unread, world.now).status.counts.oom_kills == 1


def test_an_oom_kill_just_before_the_raise_took_effect_is_no_reason_for_another():
    world = World(SMALL)
    world.oom_kill()
    world.sizing_pass("100m 10Mi", after=0)
    world.now -= MINUTE - 2000
    world.oom_kill()
    assert world.reconcile(0) == []


def test_an_oom_kill_that_only_the_metrics_backend_remembers_counts_once():
    world = World(SMALL)
    for _ in range(2):
        world.sizing_pass(Seen("100m 10Mi", kills=(kill("200Mi", ago=HOUR),)))
    assert (world.sizes, world.status.counts.oom_kills) == (["100m 300Mi - 300Mi"], 1)


@pytest.mark.parametrize(("limits", "most"), [("keep", "- -"), ("raise", "- 64Mi")])
def test_the_bounds_hold_after_an_oom_kill(limits, most):
    world = World(SMALL, options={"limits": limits})
    world.surroundings = {"ranges": [builders.limit_range(most=most)]}
    world.oom_kill()
    world.sizing_pass("100m 10Mi")
    assert (world.sizes, world.codes) == ([SMALL], {"oom-not-raised"})


def test_a_resize_policy_holds_up_only_the_pods_that_run():
    world = World(SMALL, replicas=2)
    for index in (0, 1):
        world.change(index, {"restarts_for": ("memory",)})
    world.oom_kill(0)
    world.sizing_pass("100m 10Mi")
    assert world.sizes == ["100m 164Mi - 164Mi", SMALL]


def test_a_resize_policy_does_not_keep_a_container_in_a_loop_of_oom_kills():
    world, reconciles = World(SMALL), []
    world.change(0, {"restarts_for": ("memory",)})
    world.sizing_pass("100m 10Mi")
    for _ in range(2):
        world.oom_kill(lasted=MINUTE)
        world.change(container={"running": True}, ready=True)
        reconciles.append(world.reconcile())
    assert (reconciles, world.sizes) == ([[], ["harm"]], ["100m 164Mi - 164Mi"])


@pytest.mark.parametrize(("lasted", "ago"), [(DAY, MINUTE), (MINUTE, 50 * MINUTE)])
def test_a_container_that_is_well_again_is_not_restarted_for_a_raise(lasted, ago):
    world = World(SMALL)
    world.change(0, {"restarts_for": ("memory",), "restarts": 7})
    world.sizing_pass("100m 10Mi")
    world.oom_kill(lasted=lasted)
    world.change(container={"running": True}, ready=True)
    assert (world.reconcile(ago), world.new_pod) == ([], "100m 164Mi - 164Mi")


def test_on_a_full_node_the_limit_is_raised_alone_and_more_oom_kills_do_not_ratchet():
    world = World(SMALL)
    world.full = True
    world.oom_kill()
    world.sizing_pass("100m 10Mi", after=0)
    world.oom_kill()
    assert [len(world.reconcile()) for _ in range(4)] == [1, 1, 0, 0]
    assert builders.spelled(world.pods[0].containers["app"].actual) == "100m 64Mi - 164Mi"
    assert (world.sizes, world.pods[0].resize) == (["100m 164Mi - 164Mi"], "deferred")


def test_a_raise_waits_for_a_container_that_will_run_for_long_enough():
    world = World(SMALL)
    world.oom_kill(lasted=MINUTE)
    assert (world.sizing_pass("100m 10Mi", after=0), world.new_pod) == ([], "100m 164Mi - 164Mi")
    world.change(container={"running": True})
    assert world.reconcile() == ["harm"]


def _evicted_from_a_crash_loop():
    world = World(SMALL)
    world.oom_kill(lasted=0)
    assert world.sizing_pass("100m 10Mi", after=0) == ["harm"]
    world.oom_kill(lasted=0)
    assert (world.reconcile(0), world.new_pod) == (["evict"], "100m 164Mi - 164Mi")
    return world


def test_a_pod_that_may_have_missed_its_raise_is_replaced_until_the_cap():
    world, evictions = _evicted_from_a_crash_loop(), 1
    for _ in range(10):
        if not world.pods:
            world.spawn(ready=False)
        world.oom_kill(lasted=0)
        evictions += world.reconcile(0).count("evict")
    assert (evictions, world.sizes) == (3, ["100m 364Mi - 364Mi"])


def test_a_pod_that_has_run_ever_since_is_not_evicted_for_being_unready():
    world = World(SMALL)
    world.oom_kill(lasted=0)
    world.sizing_pass("100m 10Mi", after=0)
    world.oom_kill(lasted=0)
    world.change(container={"running": True})
    assert "evict" not in world.reconcile() + world.reconcile(2 * DAY)


def test_past_the_cap_a_resize_of_cpu_leads_to_no_eviction():
    world = World(SMALL, max_oom_raises=1)
    world.oom_kill(lasted=0)
    world.sizing_pass("100m 10Mi", after=0)
    world.pods.clear()
    world.spawn(ready=False)
    world.oom_kill(lasted=0)
    assert (world.sizing_pass("300m 10Mi", after=0), world.codes) == (
        ["routine"],
        {"oom-raises-capped"},
    )
    world.oom_kill(lasted=0)
    assert world.reconcile(0) == []


@pytest.mark.parametrize(("has_passed", "steps"), [(False, ["evict"]), (True, [])])
def test_an_init_container_is_replaced_only_while_it_is_still_killed(has_passed, steps):
    world = World(SMALL)
    (container,) = world.template.spec.containers
    spec = replace(world.template.spec, containers=(replace(container, role="init"),))
    world.template = replace(world.template, spec=spec)
    world.change(spec=spec, pending=True)
    for _ in range(2):
        world.oom_kill(lasted=0)
    if has_passed:
        world.change(container={"last_run": Span(world.now + 1, world.now + 2)})
    assert world.sizing_pass("100m 10Mi", after=0) == steps


def test_no_second_is_replaced_if_the_first_came_back_at_its_templates_size():
    world = _evicted_from_a_crash_loop()
    status, world.status = world.status, None
    world.spawn(ready=False)
    world.status = status
    for _ in range(10):
        world.oom_kill(lasted=0)
        assert "evict" not in world.reconcile(0)
    assert "eviction-futile" in world.codes


def _watched(world, seen):
    before = world.live_workload()
    world.sizing_pass(seen)
    return HealthMonitor(
        [step for _, step in world.steps], before, world.now, world.now, 5 * MINUTE
    )


def test_a_change_that_hurts_is_rolled_back_and_never_repeated():
    world = World(replicas=2, lower_after="0")
    watch = _watched(world, "100m 1Gi")
    assert harmful_changes(watch, world.live_workload(), world.now) is None
    world.change(0, {"restarts": 2, "failed": world.now}, ready=False)
    assert (
        world.reconcile(harmful=harmful_changes(watch, world.live_workload(), world.now))
        == ["give-back"] * 2
    )
    world.change(0, ready=True)
    world.sizing_pass("100m 300Mi", after=30 * DAY)
    assert (world.sizes, world.new_pod) == (["1 300Mi"] * 2, "1 300Mi")
    assert (world.status.counts.rollbacks, world.codes) == (1, {"rolled-back"})


def _roll_back(world, **more):
    return world.reconcile(
        harmful=[move for _, step in world.steps for move in size_changes(step)], **more
    )


def test_a_rollback_may_pass_the_maximum():
    world = World("2 1Gi", options={"max_cpu": "1"})
    world.sizing_pass("1500m 1Gi")
    assert (world.sizes, _roll_back(world)) == (["1 1Gi"], ["give-back"])
    assert (world.sizing_pass("1500m 1Gi", after=DAY), world.sizes) == ([], ["2 1Gi"])


def test_after_such_a_rollback_thin_history_still_lowers_nothing():
    world = World("1 2Gi - 2Gi", options={"max_memory": "1Gi"})
    world.sizing_pass("1 1Gi")
    _roll_back(world)
    world.sizing_pass(Seen("1 3000Mi", used="1 3000Mi"))
    grown = world.new_pod
    world.sizing_pass(Seen("1 500Mi", history=HOUR))
    assert world.new_pod == grown == "1 2Gi - 3450Mi"


def test_a_limit_that_must_stay_keeps_its_request_within_a_limit_ranges_ratio():
    world = World("100m 256Mi - 512Mi", options={"limits": "fit"}, lower_after="0")
    world.surroundings = {"ranges": [builders.limit_range(ratio="- 2")]}
    world.sizing_pass("100m 1Gi")
    world.reconcile(harmful=[SizeChange("app", "limits", "memory", 1024 * MI, 512 * MI)])
    world.sizing_pass("100m 300Mi")
    assert world.new_pod == "100m 512Mi - 1Gi"


def test_a_limit_that_was_too_low_is_not_tried_again_though_the_template_has_it():
    world = World("100m 256Mi - 512Mi", options={"limits": "fit", "max_memory": "256Mi"})
    world.sizing_pass(Seen("100m 1Gi", used="80m 1Gi"))
    before, used = world.sizes, {("web-0", "app"): 200 * MI}

    def later():
        for _ in range(2):
            world.sizing_pass(Seen("100m 420Mi", used="80m 410Mi"), after=7 * HOUR)
        return world.reconcile(used=used)

    assert (later(), _roll_back(world, used=used)) == (["routine"], ["give-back"])
    assert (later(), world.sizes) == ([], before)


def test_a_raise_is_never_blamed():
    world = World()
    watch = _watched(world, "2 1Gi")
    world.change(0, {"restarts": 2, "failed": world.now}, ready=False)
    assert harmful_changes(watch, world.live_workload(), world.now + HOUR) == []


@pytest.mark.parametrize(("others_are_well", "size"), [(True, "1 1Gi"), (False, "100m 1Gi")])
def test_the_webhook_is_blamed_for_crashes_only_if_a_larger_pod_is_well(others_are_well, size):
    world = World(mode="AtCreation")
    world.sizing_pass("100m 1Gi")
    world.spawn()
    world.change(0, ready=others_are_well)
    world.change(1, {"restarts": 2}, ready=False)
    world.reconcile()
    assert world.new_pod == size


def test_a_pod_that_start_up_cpu_keeps_from_being_scheduled_gets_its_templates_size():
    world = World("200m 1Gi")
    world.sizing_pass("100m 1Gi", startup=2)
    world.spawn(node="", pending=True, ready=False, unschedulable="no room")
    assert (world.reconcile(), world.reconcile(3 * MINUTE)) == ([], ["give-back"])
    assert (world.sizes[1], world.state.startup_cpu) == ("200m 1Gi", None)


@pytest.mark.parametrize(
    ("template", "size"), [("- 1Gi", "10m 1Gi"), ("1 1Gi 1 1Gi", "1 6Gi 1 6Gi")]
)
def test_an_enlarged_pod_that_no_node_takes_gives_up_what_it_can_and_is_noted(template, size):
    world = World(template, mode="AtCreation", max_growth=8)
    world.sizing_pass("1 6Gi")
    world.spawn(node="", pending=True, ready=False, unschedulable="no room")
    world.reconcile(4 * MINUTE)
    assert (world.sizes[1], world.codes) == (size, {"unschedulable"})


def _deferred(on_deferred, replicas=2):
    world = World(replicas=replicas, hourly_cpu=True, on_deferred=on_deferred)
    world.sizing_pass("800m 1Gi", hourly=0.1)
    world.full = True
    world.sizing_pass("800m 1Gi", hourly=0.5)
    return world


@pytest.mark.parametrize(("choice", "night"), [("Wait", "103m 1Gi"), ("Daily", "800m 1Gi")])
def test_a_deferred_increase_is_waited_for_or_ends_the_nightly_fall(choice, night):
    world = _deferred(choice)
    assert "evict" not in world.reconcile() + world.reconcile(5 * MINUTE)
    assert (world.codes, world.status.counts.deferrals) == ({"deferred"}, 1)
    for _ in range(4):
        world.sizing_pass("800m 1Gi", hourly=0.1)
    assert world.sizes == [night] * 2


def test_without_history_no_pod_is_evicted_from_a_full_node_and_nothing_is_given_up():
    world = _deferred("Evict")
    world.forecasts = {}
    assert world.reconcile() + world.reconcile(15 * MINUTE) == []
    assert not world.status.suspended


def test_pods_are_evicted_one_at_a_time_while_that_helps():
    world = _deferred("Evict")
    assert [world.reconcile(), world.reconcile(), world.reconcile()] == [[], ["evict"], []]
    world.spawn(ready=False)
    assert world.reconcile() == []
    world.change(ready=True)
    assert [world.reconcile(), world.reconcile()] == [["routine"], ["evict"]]


@pytest.mark.parametrize("fate", ["old size", "pending"])
def test_it_stops_after_one_eviction_that_achieved_nothing(fate):
    world = _deferred("Evict", replicas=3)
    world.reconcile()
    assert world.reconcile() == ["evict"]
    if fate == "pending":
        world.spawn(node="", pending=True, ready=False, unschedulable="no room")
    else:  # the webhook is down
        status, world.status = world.status, None
        world.set_template("100m 1Gi")
        world.spawn()
        world.set_template("1 1Gi")
        world.status = status
    assert not any("evict" in world.sizing_pass("800m 1Gi", hourly=0.5) for _ in range(20))
    assert world.status.suspended.keys() == {"eviction", "hourlyCpu"}


def test_an_only_pod_is_not_evicted_nor_one_with_nowhere_to_go():
    alone, unschedulable = _deferred("Evict", replicas=1), _deferred("Evict")
    unschedulable.input_fields = {"fits_a_node": lambda spec: False}
    for world in (alone, unschedulable):
        assert not any("evict" in world.reconcile() for _ in range(15))
        assert world.status.suspended.keys() == {"hourlyCpu"}


@pytest.mark.parametrize(
    "constraint",
    [
        {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]},
        {"volumes": [{"ephemeral": {}}]},
        {
            "affinity": {
                "podAntiAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {}}]
                }
            }
        },
        {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]},
        {"containers": [{"name": "app", "ports": [{"hostPort": 80}]}]},
        {"initContainers": [{"name": "a", "restartPolicy": "Always", "ports": [{"hostPort": 80}]}]},
        {"resourceClaims": [{}]},
        {"nodeName": "node-1"},
    ],
)
def test_a_pod_whose_replacement_may_be_kept_from_a_free_node_is_not_evicted(constraint):
    world = _deferred("Evict")
    world.pod_fields = constraint
    spec = convert.pod_spec(msgspec.convert(constraint, api.PodSpec))
    spec = replace(spec, containers=world.template.spec.containers)
    world.template = replace(world.template, spec=spec)
    assert world.reconcile() + world.reconcile() == []


def test_a_host_port_that_was_injected_into_the_pods_prevents_eviction_too():
    world = _deferred("Evict")
    world.pods = [replace(p, spec=replace(p.spec, host_ports=("80/TCP",))) for p in world.pods]
    assert world.reconcile() + world.reconcile() == []


def test_the_free_node_must_fit_its_start_up_cpu():
    world = _deferred("Evict")
    world.input_fields = {"fits_a_node": lambda spec: spec.containers[0].resources.requests.cpu < 1}
    for _ in range(3):
        assert world.sizing_pass("800m 1Gi", after=MINUTE, hourly=0.5, startup=3) == []


def _under_a_memory_hpa(template=SMALL, **more):
    world = World(template, **more)
    world.template = replace(world.template, autoscalers=builders.hpa("memory"))
    world.sizing_pass("100m 10Mi")
    return world


@pytest.mark.parametrize("has_history", [True, False])
def test_under_a_memory_hpa_oom_kills_raise_the_limit_alone_up_to_the_cap(has_history):
    world, sizes = _under_a_memory_hpa(), []
    world.forecasts = world.forecasts if has_history else {}
    for _ in range(4):
        world.oom_kill()
        world.reconcile()
        sizes += world.sizes
    assert sizes == [f"100m 64Mi - {limit}Mi" for limit in (164, 264, 364, 364)]
    assert (world.sizing_pass("100m 10Mi", after=DAY), world.new_pod) == ([], sizes[-1])


@pytest.mark.parametrize(
    ("template", "ratio", "options", "size"),
    [
        (SMALL, "- 2", {}, "100m 64Mi - 128Mi"),
        (SMALL, "- -", {"limits": "keep"}, SMALL),
        ("100m 64Mi", "- -", {}, "100m 64Mi"),
        ("100m 64Mi 100m 64Mi", "- -", {}, "100m 64Mi 100m 64Mi"),
        ("100m 64Mi 100m 64Mi", "- -", {"allow_qos_change": True}, "100m 64Mi 100m 164Mi"),
    ],
)
def test_the_limit_alone_keeps_to_the_bounds_and_the_qos_class(template, ratio, options, size):
    world = _under_a_memory_hpa(template, options=options)
    world.surroundings = {"ranges": [builders.limit_range(ratio=ratio)]}
    world.oom_kill()
    world.reconcile()
    assert world.new_pod == size


def test_where_pods_cannot_be_resized_one_that_was_enlarged_in_vain_is_replaced():
    world = World("1 1Gi", mode="AtCreation")
    world.input_fields = {"can_resize": False}
    world.sizing_pass("2 500Mi")
    world.spawn(node="", pending=True, ready=False, unschedulable="no room")
    assert (world.reconcile(4 * MINUTE), world.new_pod) == (["evict"], "1 500Mi")
    world.spawn(node="", pending=True, ready=False, unschedulable="no room")
    assert (world.sizing_pass("2 500Mi"), world.new_pod) == ([], "1 500Mi")
