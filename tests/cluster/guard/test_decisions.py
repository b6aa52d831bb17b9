"""The guard's pure parts, at sizes that a test cluster is too slow for."""

import copy
import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.base.errors import InputError
from trimtab.base.output.layout import Terminal
from trimtab.base.times import HOUR, MINUTE
from trimtab.cluster.guard.logic import fields, ledger, pdbs, runs
from trimtab.cluster.guard.logic.sequence import batches
from trimtab.cluster.guard.model import (
    ABSENT,
    Caps,
    Change,
    Named,
    Outcome,
    Plan,
    Ref,
    Refusal,
    Result,
    Rules,
    Step,
)
from trimtab.cluster.guard.options import GuardOptions
from trimtab.features.apply.output.plan import render_plan
from trimtab.k8s.wire.pdb import Pdb


def step(*changes, name="web", impact="restart", node=""):
    at = Ref("apps/v1", "Deployment", "deployments", "a-long-namespace", name, "uid")
    action = "resize" if impact == "resize" else "patch"
    return Step(action=action, target=at, workload=at, impact=impact, changes=changes, node=node)


IDS = itertools.count()


def reserve(state, steps, now, rules):
    reservation = ledger.Reservation(f"{next(IDS):012}", now, "20260101-000000-abcd", "apply")
    return ledger.reserve(
        state, reservation, [ledger.StepCost(each, "01234567") for each in steps], rules
    )


def patched(item, operations):
    item = copy.deepcopy(item)
    for operation in operations:
        *parents, key = operation["path"].split("/")[1:]
        holder = item
        for part in parents:
            holder = holder[int(part) if isinstance(holder, list) else part]
        key = key.replace("~1", "/")
        assert (key in holder) == (operation["op"] != "add")
        holder.pop(key) if operation["op"] == "remove" else holder.update({key: operation["value"]})
    return item


NAMES = ("cpu", "memory", "example.com/gpu")
AMOUNTS = st.sampled_from(["1", "250m", "1Gi", None])
MAPS = st.sampled_from(["requests", "limits"])


@given(
    st.none() | st.dictionaries(MAPS, st.dictionaries(st.sampled_from(NAMES), AMOUNTS)),
    st.dictionaries(st.tuples(MAPS, st.sampled_from(NAMES)), AMOUNTS | st.just(ABSENT)),
)
def test_a_stored_step_and_its_inverse_restore_any_object(resources, wanted):
    container = {"name": "app"} | ({} if resources is None else {"resources": resources})
    before = {"containers": [{"name": "other"}, container]}
    paths = {("containers", Named("app"), "resources", *key): new for key, new in wanted.items()}
    planned = step(*(Change(p, fields.value_at(before, p), new) for p, new in paths.items()))
    changes = fields.outstanding(planned, before)
    after = patched(before, fields.json_patch(before, changes))
    assert {path: fields.value_at(after, path) for path in paths} == paths
    assert fields.outstanding(planned, after) == ()
    [stored] = msgspec.json.decode(msgspec.json.encode(Plan((step(*changes),))), type=Plan).steps
    back = sum((fields.outstanding(each, after) for each in runs.inverses(stored)), ())
    assert patched(after, fields.json_patch(after, back)) == before


@pytest.mark.parametrize(
    "change",
    [Change(("items", Named("gone"), "size"), new=1), Change(("items", 0, "name"), "b", "b")],
)
def test_a_missing_item_or_a_failed_precondition_is_a_change(change):
    with pytest.raises(Refusal) as refused:
        fields.outstanding(step(change), {"items": [{"name": "a"}]})
    assert refused.value.outcome == "changed-since"


def test_a_thousand_wrong_workloads_and_empty_state_give_fifty_restarts():
    state, granted = ledger.EMPTY, 0
    for number in range(1000):
        state, [refusal] = reserve(state, [step(name=f"web-{number}")], number, Rules())
        granted += refusal is None
    assert granted == 50


@given(st.lists(st.tuples(st.integers(0, 40 * MINUTE), st.integers(1, 6)), max_size=20))
def test_no_hour_holds_more_than_the_cap_and_the_advised_wait_is_exact(arrivals):
    rules, state, now, times = Rules({"resize": Caps(5, 9, 9)}), ledger.EMPTY, 0, []
    one = step(impact="resize")
    for gap, count in arrivals:
        now += gap
        state, refusals = reserve(state, [one] * count, now, rules)
        times += [now] * refusals.count(None)
        assert sum(time > now - HOUR for time in times) <= 5
        if refusals[-1]:
            then = now + refusals[-1].retry_after
            assert reserve(state, [one], then, rules)[1] == [None]
            assert reserve(state, [one], then - 1, rules)[1] != [None]


def test_ten_thousand_resizes_fit_in_the_ledger_and_a_full_one_refuses():
    steps = [
        step(name=f"a-long-workload-name-{n // 10}", impact="resize", node=f"node-{n % 5000}" * 4)
        for n in range(10_000)
    ]
    rules = Rules({"resize": Caps(10**6, 200, 100)})
    entries = tuple(
        entry
        for at, batch in enumerate(batches(steps))
        for entry in reserve(ledger.EMPTY, batch, at, rules)[0].entries
    )
    assert len(entries) == 1000 and len(msgspec.json.encode(entries)) < ledger.MAX_BYTES / 2
    assert reserve(ledger.Ledger(1, entries), steps[:1], 1000, rules)[1] == [None]
    [refusal] = reserve(ledger.Ledger(1, entries * 3), steps[:1], 1000, rules)[1]
    assert "can count no more" in refusal.message


@pytest.mark.parametrize(
    ("kind", "spec", "down"),
    [
        ("StatefulSet", {"replicas": 3, "updateStrategy": {"type": "RollingUpdate"}}, 1),
        ("StatefulSet", {"replicas": 3, "updateStrategy": {"type": "OnDelete"}}, 0),
        ("StatefulSet", {"replicas": 0}, 0),
        ("DaemonSet", {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "25%"}}}, 3),
        ("Deployment", {"strategy": {"rollingUpdate": {"maxUnavailable": "9%", "maxSurge": 0}}}, 1),
        ("CronJob", {}, 0),
        ("Rollout", {"replicas": 5, "strategy": {"canary": {}}}, 1),
    ],
)
def test_how_many_pods_a_rollout_takes_down(kind, spec, down):
    workload = {"kind": kind, "spec": spec, "status": {"desiredNumberScheduled": 10}}
    pdb = {"metadata": {"name": "all", "generation": 2}, "spec": {"selector": {}}}
    pdb["status"] = {"observedGeneration": 1, "disruptionsAllowed": 5}  # stale, so none
    found = pdbs.disruptions(workload, [], [msgspec.convert(pdb, Pdb)], "apply")
    assert found == ((("all", down, 0),) if down else ())


def test_the_flags_set_the_rules():
    assert Rules.of(GuardOptions({})).caps_for("restart") == Rules().caps_for("restart")
    options = {"max_restarts": "0", "max_resizes_per_node": 7, "cool_down": "0", "context": "c"}
    rules = Rules.of(GuardOptions(options | {"protect": ["a,b"], "unprotect": "kube-system"}))
    assert (rules.caps["restart"].cluster, rules.caps["resize"].node, rules.cool_down) == (0, 7, 0)
    assert rules.protected == {"a", "b", "kube-public", "kube-node-lease"}


@pytest.mark.parametrize(
    ("name", "text"),
    [("max_restarts", "-1"), ("max_resizes", "1.5"), ("cool_down", "2h"), ("protect", "")],
)
def test_a_wrong_setting_is_named(name, text):
    with pytest.raises(InputError, match=f"^--{name.replace('_', '-')}"):
        Rules.of(GuardOptions({name: text}))


def test_text_from_the_cluster_cannot_drive_the_terminal():
    odd = step(Change(("spec", "\x1b[2J"), new="\x1b[2J"), name="\x1b[2J")
    results = [Result(odd, Outcome.READY), Result(odd, Outcome.PAUSED, "\x1b[2J")]
    text = render_plan(results, Terminal(80, color=False))
    assert "\x1b" not in text and text.count("\\x1b[2J") == 5
