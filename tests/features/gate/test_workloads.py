"""Budgets, baselines and reports by workload, and the checks of totals, requests and kills."""

import json
import re
from xml.etree import ElementTree

import pytest
from msgspec import structs

from tests.features.gate.helpers import budgets, codes, measured, written
from trimtab.base.notes import Note
from trimtab.base.resources import MI, Amounts
from trimtab.features.gate.logic.readings import percentiles
from trimtab.features.gate.logic.verdict import PassCriteria, judge, with_file_notes
from trimtab.features.gate.model import GateSummary, Interruption, WorkloadTotal
from trimtab.features.gate.output import render
from trimtab.features.gate.readers.files import ConstraintsFile

HASH, NEXT_HASH = "6d4cf56db6-x2k9p", "7b9f8c7d5-qq4zt"


def app(workload, mebibytes, cpu=0.1, namespace="shop", ending=HASH, **fields):
    each = measured(f"{workload}-{ending}/app", cpu, mebibytes * MI, namespace)
    return structs.replace(each, **{"workload": workload} | fields)


def checked(*containers, text=None, totals=(), interruptions=(), notes=(), **criteria):
    summary = GateSummary(
        containers=containers,
        totals=totals,
        interruptions=interruptions,
        notes=notes,
        pods_watched=not notes,
    )
    file = ConstraintsFile(written(text or ""))
    criteria = PassCriteria(file.budgets(1) if text else {}, **criteria)
    return judge(with_file_notes(summary, file.notes), criteria)


def interrupted(kind, workload="cart"):
    message = {"oom-kill": "was OOM-killed", "eviction": "was evicted", "restart": "restarted"}
    return Interruption(kind, "shop", workload, f"{workload}-{HASH}", "app", None, message[kind])


def junit_cases(summary):
    cases = ElementTree.fromstring(render(summary, "junit")).iter("testcase")
    return [(each.get("classname"), each.get("name"), each[0].tag) for each in cases]


def saved(containers, form):
    summary = checked(*containers)
    if form == "clusterloader2":
        return written(render(summary, form), "summary.json")
    data = json.loads(render(summary, "json"))
    for each in data["containers"] if form == "without workloads" else ():
        del each["workload"], each["requests"]
    return written(json.dumps(data), "summary.json")


FORMS = ["json", "without workloads", "clusterloader2"]


@pytest.mark.parametrize("form", FORMS)
def test_init_gives_each_workload_its_own_budget(run, form):
    text = run("gate", "init", saved([app("api", 51), app("cart", 6)], form)).out
    assert budgets(text) == {"api/app": Amounts(0.15, 77 * MI), "cart/app": Amounts(0.15, 9 * MI)}
    later = app("api", 51, ending=NEXT_HASH), app("cart", 54, ending=NEXT_HASH)
    assert checked(*later, text=text).violations == [
        f"container cart-{NEXT_HASH}/app is using 54/9 MB of memory"
    ]


@pytest.mark.parametrize("form", FORMS)
def test_init_names_the_namespace_only_to_tell_workloads_apart(run, form):
    containers = [app("db", 20, namespace=n, ending="0") for n in "xy"] + [app("api", 20)]
    text = run("gate", "init", saved(containers, form)).out
    assert list(budgets(text)) == ["api/app", "x/db/app", "y/db/app"]


@pytest.mark.parametrize("form", FORMS)
def test_budgets_from_init_outlast_the_names_of_pods_and_nodes(run, form):
    def cluster(node, suffix):
        return [
            measured(f"{node}/kubelet", kind="system"),
            app("etcd", 20, ending=node, workload=f"etcd-{node}"),
            app("probe", 20, ending=suffix, workload=f"probe-{suffix}"),
            app("redis-6", 20, ending="0"),
            app("train", 20, ending=f"3-{suffix}"),  # an indexed Job
        ]

    def app(name, mebibytes, ending, workload=None):
        return structs.replace(measured(f"{name}-{ending}/app"), workload=workload or name)

    text = run("gate", "init", saved(cluster("ip-10-0-0-1", "x2k9p"), form)).out
    summary = checked(*cluster("ip-10-0-7-7", "qq4zt"), text=text)
    assert (summary.verdict, len(summary.comparisons)) == ("passed", 8)


def test_the_most_specific_key_that_sets_a_limit_wins():
    text = """
    app: {cpuConstraint: 1, memoryConstraint: 10Mi}
    api/app: {memoryConstraint: 20Mi}
    test/api/app: {cpuConstraint: 0, memoryConstraint: 30Mi}
    """
    summary = checked(app("api", 1), app("api", 1, namespace="test"), app("cart", 1), text=text)
    assert {(e.namespace, e.key, e.resource): e.limit for e in summary.comparisons} == {
        ("shop", "api/app", "cpu"): 1,
        ("shop", "api/app", "memory"): 20 * MI,
        ("test", "api/app", "memory"): 30 * MI,
        ("shop", "cart/app", "cpu"): 1,
        ("shop", "cart/app", "memory"): 10 * MI,
    }
    assert summary.verdict == "passed"


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("crat/app: {cpuConstraint: 1}", "did you mean cart/app?"),
        (f"cart-{HASH}/app: {{cpuConstraint: 1}}", "did you mean cart/app?"),
        ("a/b/c/d: {cpuConstraint: 1}", "WORKLOAD/CONTAINER"),
        ("cart: {app: {cpuConstraint: 1}}", "cart/app"),
        ("cart/app: {totalCpu: 1}", "did you mean totalCpuConstraint?"),
        ("cart/app: {totalCpuConstraint: 1}", "totalCpuConstraint of cart/app has no readings"),
    ],
)
def test_a_budget_that_checks_nothing_does_not_pass(entry, advice):
    summary = checked(app("cart", 1), text=f"app: {{cpuConstraint: 1}}\n{entry}")
    assert summary.verdict == "incomplete" and advice in summary.gaps[0].message


@pytest.mark.parametrize(("limit", "verdict"), [("50Mi", "failed"), ("60Mi", "passed")])
def test_a_total_is_checked_against_the_sums_of_the_rounds(limit, verdict):
    replicas = app("api", 40), app("api", 40, ending=NEXT_HASH)  # they peaked at different times
    total = WorkloadTotal("shop", "api", "app", 2, None, percentiles([50 * MI, 55 * MI]))
    summary = checked(*replicas, totals=(total,), text=f"api/app:\n totalMemoryConstraint: {limit}")
    assert (summary.verdict, [each.used for each in summary.comparisons]) == (verdict, [55 * MI])
    assert f"55Mi {limit}" in " ".join(render(summary, "table").split())


def test_a_container_is_held_to_its_own_request_and_a_missing_one_is_named():
    api = app("api", 51, cpu=9, requests=Amounts(None, 64 * MI))
    cart = app("cart", 51, requests=Amounts(0.1, 32 * MI))
    summary = checked(api, cart, within_requests=True)
    assert summary.violations == [
        f"container cart-{HASH}/app is using 51Mi of memory, over its request of 32Mi"
    ]
    summary = checked(api, within_requests=True)
    assert (summary.verdict, codes(summary.notes)) == ("passed", ["no-request"])
    assert "no request" in render(summary, "table")


@pytest.mark.parametrize("requests", [None, Amounts()])
def test_a_run_with_no_request_to_check_does_not_pass(requests):
    summary = checked(app("api", 51, requests=requests), within_requests=True, allow_partial=True)
    assert summary.verdict == "incomplete"


@pytest.mark.parametrize(("watched", "verdict"), [(True, "passed"), (False, "incomplete")])
def test_a_pod_that_was_deleted_just_before_the_run_is_no_gap(watched, verdict):
    running = app("api", 51, requests=Amounts(1, 64 * MI))
    deleted = app("api", 51, requests=None, ending=NEXT_HASH)
    notes = () if watched else (Note("kills-unseen", "the pods could not be listed"),)
    summary = checked(running, deleted, within_requests=True, notes=notes)
    assert (summary.verdict, "pod-gone" in codes(summary.notes)) == (verdict, watched)


def test_a_baseline_is_compared_by_workload():
    def pod(name, workload, mebibytes):
        return structs.replace(measured(f"{name}/app", memory=mebibytes * MI), workload=workload)

    before = [pod("ci-a", "api", 51), pod("ci-b", "cart", 6)]
    now = pod("ci-c", "api", 51), pod("ci-d", "cart", 54), pod("ci-e", "new", 500)
    summary = checked(*now, baseline=before)
    assert [each.key for each in summary.comparisons if each.violation] == ["cart/app"]
    assert summary.notes == (Note("not-in-baseline", "not in the baseline: new/app"),)


def test_a_nodes_own_container_is_compared_with_that_of_the_same_node():
    before = [measured("big/kubelet", 2, kind="system"), measured("small/kubelet", kind="system")]
    now = measured("small/kubelet", 1, kind="system")
    assert checked(now, baseline=before, text="kubelet: {cpuConstraint: 9}").verdict == "failed"


def test_a_renamed_workload_is_compared_with_the_one_that_is_gone():
    before = [app("api", 51), app("pr1-cart", 6)]
    assert checked(app("api", 51), app("pr2-cart", 54), baseline=before).verdict == "failed"


@pytest.mark.parametrize("sampled", [True, False])
@pytest.mark.parametrize("kind", ["oom-kill", "eviction"])
@pytest.mark.parametrize(
    "criteria",
    [
        {"text": "app: {memoryConstraint: 1Gi}"},
        {"text": "cart/app: {totalCpuConstraint: 1}"},
        {"baseline": [app("api", 6), app("cart", 6)]},
        {"within_requests": True},
    ],
)
def test_a_kill_of_a_checked_container_fails_the_run(criteria, kind, sampled):
    containers = [app("api", 6), app("cart", 6)][: 1 + sampled]
    summary = checked(*containers, interruptions=(interrupted(kind),), **criteria)
    assert summary.verdict == "failed"
    assert summary.violations == [f"container cart-{HASH}/app {interrupted(kind).message}"]
    assert ("trimtab.kills.shop", "cart/app", "failure") in junit_cases(summary)
    assert all("OOM-killed or evicted" in render(summary, each) for each in ("table", "markdown"))


def test_restarts_and_kills_of_unchecked_containers_are_only_reported():
    seen = interrupted("restart", "api"), interrupted("oom-kill")
    summary = checked(app("api", 6), interruptions=seen, text="api/app: {cpuConstraint: 1}")
    assert (summary.verdict, codes(summary.notes)) == ("passed", ["unchecked-kill", "restarts"])


@pytest.mark.parametrize("format", ["table", "json", "junit", "markdown"])
def test_every_format_says_when_kills_could_not_be_seen(format):
    note = Note("kills-unseen", "OOM kills and evictions may have been missed")
    summary = checked(app("api", 6), notes=(note,), text="app: {cpuConstraint: 1}")
    assert summary.verdict == "passed" and "OOM kills and evictions" in render(summary, format)


def test_junit_and_markdown_have_stable_names_and_readable_figures():
    text = "app: {cpuConstraint: 217m}\nkubelet: {cpuConstraint: 1}"
    runs = [
        checked(
            *(
                app("api", 6, cpu, ending=f"{hash}-x2k9{n}")
                for n, cpu in zip("bc", cores, strict=False)
            ),
            measured(f"node-{hash}/kubelet", kind="system"),
            text=text,
        )
        for hash, cores in (("6d4cf56db6", [0.1, 0.306264429]), ("7b9f8c7d5", [0.4]))
    ]
    assert junit_cases(runs[0]) == junit_cases(runs[1])
    assert ("trimtab.budget.shop", "api/app cpu", "failure") in junit_cases(runs[0])
    for format in ("junit", "markdown"):
        report = render(runs[0], format)
        assert "api/app is using 307m of CPU, over its budget of 217m" in report
        assert "0.306" not in report
    assert "6d4cf56db6" not in render(runs[0], "markdown")
    assert "is using 0.306264429/0.217 CPU" in render(runs[0], "json")


def test_a_memory_budget_that_lacks_its_unit_is_shown_in_bytes():
    (check,) = checked(app("api", 51), text="app:\n memoryConstraint: 512").comparisons
    assert check.describe("api/app").endswith("51Mi of memory, over its budget of 512 bytes")


@pytest.mark.parametrize("format", ["table", "markdown"])
@pytest.mark.parametrize(
    ("budget", "allowed"),
    [
        ("memoryConstraint: 512", "512 bytes"),
        ("memoryConstraint: 53000000", "50Mi"),  # rounded up, it would equal the 51Mi in use
        ("cpuConstraint: 0.0002", "0.2m"),
    ],
)
def test_a_table_does_not_round_an_exceeded_budget_up(format, budget, allowed):
    text = render(checked(app("api", 51), text=f"app:\n {budget}"), format)
    assert f" {allowed} over" in " ".join(re.sub(r"[|*]", "", text).replace("OVER", "over").split())
