"""The pure rules. Those of Katalyst's flaws that need a server are in test_command.py."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.features.pressure.builders import (
    GI,
    NOW,
    RECLAIMED,
    SYSTEM,
    choice,
    configuration,
    configured,
    disk_user,
    disk_users,
    names,
    pod,
    sample,
    settings,
)
from trimtab.base.errors import InputError
from trimtab.base.resources import Amounts
from trimtab.base.times import MINUTE, SECOND
from trimtab.cluster.guard.logic.runs import Page, expired
from trimtab.cluster.guard.model import Record, Step, pod_ref
from trimtab.features.pressure.logic import marks
from trimtab.features.pressure.logic.disks import breakdown, holds_layers, judge, with_growth
from trimtab.features.pressure.logic.freed_space import freed_between, may_return
from trimtab.features.pressure.logic.victims import figures_lag, still_needed
from trimtab.features.pressure.model import NodeWithMarks, Threshold
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.pressure.settings import read_node_settings
from trimtab.k8s.workloads import NODE_NAME
from trimtab.usage.live.model import ContainerSample, Disk

ON = {"enableRootfsPressureEviction": "true", "minimumImageFsFreeThreshold": "10%"}
BOTH = settings(min_inodes_free="10%")
PLUGIN = "rootfs-pressure-eviction-plugin"


def verdict(reading, given=BOTH):
    return judge(reading, given, NOW).verdict


def test_candidates_are_always_sorted_and_ties_go_by_namespace_and_name():
    elsewhere = replace(pod("z", 9 * GI), namespace="alpha")
    reading = sample(pod("small", GI), pod("b", 9 * GI), pod("a", 9 * GI), elsewhere)
    assert names(choice(reading).ranked) == ["z", "a", "b", "small"]


@pytest.mark.parametrize(
    ("largest", "code"),
    [
        ({"annotations": SYSTEM}, "system"),
        ({"annotations": {"kubernetes.io/config.mirror": "x"}}, "critical"),
        ({"annotations": {"kubernetes.io/config.source": "file"}}, "critical"),
        ({"priority": 2_000_000_000}, "critical"),
        ({"labels": {"keep": ""}}, "skipped"),
        ({"annotations": {"stay": "no"}}, "skipped"),
    ],
)
def test_the_protected_are_filtered_before_the_ranking(largest, code):
    given = settings(skip_label=frozenset({"keep"}), skip_annotation=frozenset({"stay"}))
    found = choice(sample(pod("big", 50 * GI), pod("next", 9 * GI)), given, big=largest)
    assert (names(found.victims), found.spared["big"].code) == (["next"], code)


def test_a_small_disk_is_exempt_from_both_tests():
    reading = sample(inodes_free=1)
    assert verdict(reading, replace(BOTH, min_disk=100 * GI + 1)) == "exempt"
    assert verdict(reading, replace(BOTH, min_disk=100 * GI)) == "pressure"


def test_inodes_are_ranked_when_bytes_give_no_victim():
    reading = sample(pod("bytes", GI, 1), pod("files", 1, 500), inodes_free=1)
    [victim] = choice(reading, BOTH).victims
    assert (victim.pod, victim.measure, victim.used, victim.capacity) == (
        "files",
        "inodes",
        500,
        1000,
    )


def test_a_total_of_zero_is_unknown():
    reading = sample(free=50 * GI, inodes_free=0, inodes=0)
    assert verdict(reading, settings(min_inodes_free="100")) == "ok"
    assert verdict(reading, settings("0%", min_inodes_free="100")) == "unknown"
    assert verdict(sample(free=0, size=0)) == "unknown"


@pytest.mark.parametrize("percent", [7, 10, 15, 20, 29, 57])
def test_percentages_are_compared_exactly(percent):
    found = (verdict(sample(free=percent * GI - n), settings(f"{percent}%")) for n in (0, 1))
    assert list(found) == ["ok", "pressure"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (configuration(ON | {"podMinimumUsedTreshold": "1Gi"}), "did you mean podMinimumUsedThr"),
        (configuration(ON | {"podMinimumUsedThreshold": "1GB"}), "podMinimumUsedThreshold: '1GB'"),
        (configuration(ON | {"gracePeriod": "30s"}), "not a whole number"),
        (configuration(ON | {"gracePeriod": "[1]"}), "a single value"),
        (configuration(ON | {"enableRootfsPressureEviction": "ture"}), "neither true nor false"),
        (configuration(ON, eviction='dryrun: ["*"]'), "did you mean dryRun"),
        (configuration(ON, eviction='dryRun: "*"'), "takes a list"),
        (configuration(ON, spec='dryRun: ["*"]'), "check its indentation"),
        (configuration(ON, spec="nodeLabelSelectors: a=b"), "did you mean nodeLabelSelector"),
        (configuration(ON, spec="nodeLabelSelector: a b"), "not a label selector"),
        (configuration(ON | {"dryRun": '["*"]'}), "check its indentation"),
        ("kind: Pod", "no object with `kind: AdminQoSConfiguration`"),
    ],
    ids=range(12),
)
def test_a_bad_configuration_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        configured(text)


@pytest.mark.parametrize(
    ("text", "named", "dry_run"),
    [
        (configuration(ON | {"enableRootfsOveruseEviction": "true"}), "RootfsOveruse", False),
        (configuration(ON | {"rootfsOveruseEvictionSupportedQoSLevels": "[a]"}), "Levels", False),
        *(
            (configuration(ON | {"podMinimumUsedThreshold": f'"{each}"'}), "podMinimumUsed", False)
            for each in ("0", "0.2", "100m", "0Gi", "1K", "5ki")
        ),
        (configuration(ON | {"minimumImageFsInodesFreeThreshold": "150%"}), "InodesFree", False),
        (configuration(ON | {"minimumImageFsDiskCapacityThreshold": "0Gi"}), "Capacity", False),
        (configuration(ON, eviction="cpuPressureEvictionConfig: {gracePeriod: 1}"), "cpuP", False),
        (configuration(ON, spec="paused: true"), "paused", True),
        (configuration(ON, spec="updateStrategy: {rollingUpdate: {canary: 20%}}"), "canary", True),
    ],
    ids=range(13),
)
def test_what_katalyst_accepts_loads_with_a_note_on_what_is_not_carried_out(text, named, dry_run):
    found = configured(text)
    assert named in found.notes[0].message
    assert replace(found, notes=()) == settings("10%", dry_run=dry_run)


def test_a_configuration_for_other_features_watches_no_node():
    assert not configured(configuration({})).enabled


def test_a_minimum_over_the_whole_disk_spares_every_pod_as_in_katalyst():
    found = configured(configuration(ON | {"podMinimumUsedThreshold": "150%"}))
    assert choice(sample(pod("big", 90 * GI)), found).victims == []


def test_a_configuration_that_names_a_node_comes_first():
    named = configuration(ON | {"gracePeriod": 2}, "ephemeralSelector: {nodeNames: [one]}")
    text = configuration(ON | {"gracePeriod": 1}, "nodeLabelSelector: a") + "---\n" + named
    nodes = ({"a": "", NODE_NAME: name} for name in ("one", "two"))
    assert [configured(text, each).grace_period for each in nodes] == [2, 1]


def test_a_files_fields_override_the_flags_one_by_one():
    flags = settings("30%", min_pod_use="1Gi", min_inodes_free="5%", reclaimed_use="2Gi")
    fields = ON | {"minimumImageFsInodesFreeThreshold": "0%", "podMinimumUsedThreshold": '""'}
    found = configured(configuration(fields), flags=flags)
    assert found == settings("10%", min_pod_use="1Gi", reclaimed_use="2Gi")
    assert found.min_disk is None


@pytest.mark.parametrize(
    ("plugins", "dry"),
    [
        ("", False),
        ("other", False),
        ('"*"', True),
        (PLUGIN, True),
        (f'"*", -{PLUGIN}', False),
        (f"{PLUGIN}, -{PLUGIN}", True),
    ],
)
def test_the_first_entry_that_names_the_plugin_decides_a_dry_run(plugins, dry):
    assert configured(configuration(ON, eviction=f"dryRun: [{plugins}]")).dry_run == dry


def test_each_node_gets_the_configuration_that_selects_it():
    def document(seconds, spec=""):
        return configuration(ON | {"gracePeriod": seconds}, spec)

    pools = [
        document(2, "nodeLabelSelector: a"),
        document(3, "nodeLabelSelector: b\n  priority: 1"),
    ]
    text = "---\n".join([document(1), *pools])
    labels = ({}, {"a": ""}, {"a": "", "b": ""})
    assert [configured(text, each).grace_period for each in labels] == [1, 2, 3]
    assert not configured(pools[0]).enabled
    assert not configured(configuration({"minimumImageFsFreeThreshold": "10%"})).enabled


def test_figures_go_stale_by_their_own_time():
    old = NOW - 2 * MINUTE - 1
    assert verdict(sample(time=old + 1)) == "pressure"
    assert verdict(sample(time=old)) == verdict(sample(fs=Disk(old))) == "stale"
    assert verdict(sample(time=None)) == "unknown"
    assert choice(sample(pod("big", 50 * GI, time=old))).spared["big"].code == "no-figure"


def test_nobody_goes_for_using_nothing_or_too_little_to_help():
    found = choice(sample(pod("empty", 0), pod("some", 9 * GI - 1)))
    assert (names(found.ranked), found.victims) == (["some"], [])


def test_the_containers_that_are_reported_are_summed():
    layers = [Disk(NOW, 5 * GI), None, Disk(NOW), Disk(NOW, 4 * GI)]
    containers = tuple(ContainerSample(f"c{n}", rootfs=each) for n, each in enumerate(layers))
    [victim] = choice(sample(replace(pod("mixed"), containers=containers))).victims
    assert victim.used == 9 * GI


def test_pods_that_are_being_deleted_count_towards_the_shortfall():
    reading = sample(pod("going", 5 * GI), pod("a", 4 * GI), pod("b", 3 * GI))
    assert names(choice(reading, going={"terminating": True}).victims) == ["a"]
    assert choice(sample(pod("a", 9 * GI), pod("b", 9 * GI)), a={"terminating": True}).victims == []


@pytest.mark.parametrize(
    ("seconds", "free", "needed"), [(5, 1, ["a"]), (5, 3, ["a"]), (120, 1, ["a", "b"])]
)
def test_what_a_departed_pod_may_still_hold_spares_as_many_as_it_covers(seconds, free, needed):
    def reading(seconds, free, *more):
        now = NOW + seconds * SECOND
        return sample(pod("a", 5 * GI), pod("b", 4 * GI), *more, free=free * GI, time=now)

    before = judge(reading(0, 1, pod("gone", 4 * GI)), BOTH, NOW)
    node = judge(reading(seconds, free), BOTH, NOW)
    returning = may_return(list(freed_between(before, node, NOW)), node, "bytes")
    assert returning == (5 - free) * GI * (seconds < 120)
    assert names(still_needed(node, choice(reading(seconds, free)), returning)) == needed


def test_files_that_a_pod_deleted_are_awaited_until_the_disk_is_read_again():
    before = judge(sample(pod("big", 50 * GI)), BOTH, NOW)
    reading = sample(pod("big", GI, time=NOW + 5), time=NOW + 5, fs=Disk(NOW))
    node, later = (judge(r, BOTH, NOW) for r in (reading, replace(reading, fs=Disk(NOW + 5))))
    freed_space = list(freed_between(before, node, NOW))
    assert [may_return(freed_space, each, "bytes") for each in (node, later)] == [49 * GI, 0]
    assert [figures_lag(e, disk_users(reading), NOW + 5, NOW) for e in (node, later)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(("age", "lags"), [(5, True), (60, False), (-1, False)])
def test_only_a_pod_that_started_just_before_the_pressure_is_awaited_unmeasured(age, lags):
    reading = sample(pod("new", 0, time=0))
    pods = disk_users(reading, new={"last_start": NOW - age * SECOND})
    assert figures_lag(judge(reading, BOTH, NOW), pods, NOW, NOW) == lags


def test_version_1_of_the_annotation_stays_as_it_is():
    text = (
        '{"version":1,"last_met":5,"awaited":{"uids":["a"],"time":6,"due":7,"measure":"inodes",'
        '"free":8,"outside_pods":9},"foreign_taint":true}'
    )
    mark = marks.state_of(
        NodeWithMarks("one", Amounts(), annotations={"trimtab.dev/rootfs-pressure": text})
    )
    assert marks.annotate(NodeWithMarks("one", Amounts()), mark).changes[0].new == text


def test_the_flags_defaults_are_those_of_the_settings():
    flags = read_node_settings(PressureOptions({}))({})
    default = Threshold(Fraction(1, 5), relative=True, default=True)
    assert flags == settings(default, min_inodes_free=default)


def test_a_reclaimed_pod_goes_first_even_if_another_must_follow():
    reading, given = (
        sample(pod("big", 20 * GI), pod("batch", 3 * GI)),
        settings(reclaimed_use="2Gi"),
    )
    victims = choice(reading, given, batch={"annotations": RECLAIMED}).victims
    assert [(each.pod, each.priority) for each in victims] == [("batch", True), ("big", False)]


@given(st.lists(st.integers(0, 6 * GI), max_size=8))
def test_the_victims_clear_it_and_no_fewer_pods_could(sizes):
    victims = choice(sample(*(pod(f"p{n}", size) for n, size in enumerate(sizes)))).victims
    assert (sum(each.used for each in victims) >= 9 * GI) == bool(victims) == (sum(sizes) >= 9 * GI)
    assert not victims or sum(sorted(sizes, reverse=True)[: len(victims) - 1]) < 9 * GI


def test_an_absent_figure_is_unknown_and_not_zero():
    pods = pod("logs", GI, ephemeral=Disk(NOW, 4 * GI)), pod("bare", 9 * GI), pod("unmeasured")
    reading = sample(*pods, stored=30 * GI, fs=Disk(NOW, capacity_bytes=100 * GI))
    node = judge(reading, BOTH, NOW)
    assert [each.bytes.used for each in node.pods] == [GI, 9 * GI, None]
    assert names(choice(reading).victims) == ["bare"]
    found = breakdown(reading, node, "bytes", 0)
    assert (found.images, found.logs_and_volumes, found.unexplained) == (20 * GI, 3 * GI, 66 * GI)
    reading = replace(reading, pods=pods[1:])
    assert breakdown(reading, judge(reading, BOTH, NOW), "bytes", 0).logs_and_volumes is None


def test_layers_on_another_filesystem_free_nothing():
    assert not holds_layers(sample(container_fs=Disk(capacity_bytes=GI)), "image")
    assert holds_layers(sample(container_fs=Disk(capacity_bytes=100 * GI)), "image")


@pytest.mark.parametrize(
    ("seconds", "state", "free", "waits"),
    [
        (0, "gone", 10, True),
        (5, "gone", 10, False),
        (5, "gone", 1, True),
        (5, "refilled", 1, False),
        (151, "gone", 1, False),
        (999, "leaving", 10, True),
        (59, "untouched", 1, True),
        (60, "untouched", 1, False),
    ],
)
def test_an_eviction_is_awaited_until_the_figures_show_it(seconds, state, free, waits):
    before = sample(pod("big", 9 * GI))
    victims, pods = choice(before).victims, disk_users(before, big={"grace_period": 30})
    mark = marks.awaiting(marks.renewed(None, 0, NOW), judge(before, BOTH, NOW), victims, pods, NOW)
    now = NOW + seconds * SECOND
    remaining = {"gone": (), "refilled": (pod("other", 9 * GI),)}.get(state, before.pods)
    after = sample(*remaining, free=free * GI, time=now)
    pods = disk_users(after, big={"terminating": state == "leaving"})
    assert bool(marks.settled(mark, judge(after, BOTH, now), pods, now).awaited) == waits


@given(st.integers(0, 10 * MINUTE), st.integers(1, 100))
def test_the_hold_is_never_cut_short_by_sparing_writes(hold, rounds):
    mark = None
    for now in range(NOW, NOW + rounds * 700, 700):
        mark = marks.renewed(mark, hold, now)
    assert hold <= marks.hold_left(mark, hold, now) <= 1.1 * hold + SECOND


def test_growth_follows_the_last_minutes():
    trends, seen = {}, []
    for minute, used in enumerate([1, 7, 13, 13, 13]):
        now = NOW + minute * MINUTE
        reading = sample(pod("log", used * GI, 1, now), free=(67 - used) * GI, time=now)
        node, trends = with_growth(judge(reading, BOTH, now), trends)
        seen.append((node.pods[0].bytes.growth, node.bytes.seconds_to_full))
    assert seen == [(None, None), (GI / 10, 600), (GI / 10, 540), (0, None), (0, None)]


def test_runs_that_only_evicted_do_not_crowd_out_the_last_apply():
    def page(number, action):
        ref = pod_ref(disk_user("a"))
        step = Step(action=action, target=ref, workload=ref, impact="emergency")
        return Page(1, f"run-{number}", number, (Record("id", step),))

    pages = [page(0, "patch"), *(page(number, "evict") for number in range(1, 22))]
    assert expired(pages, NOW) == {"run-1", "run-2"}
