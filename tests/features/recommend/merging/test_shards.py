"""Splitting a scan, and joining its parts."""

import json
import subprocess
import sys
import zlib
from datetime import timedelta

import msgspec
import pytest
from msgspec import structs

import trimtab
from tests.support.builders import node, settings, workload
from trimtab.base.times import DAY, Span
from trimtab.features.recommend.logic.merging import ReportPart, merge
from trimtab.features.recommend.logic.report import ReportBuilder
from trimtab.features.recommend.logic.selection import Selection, parse_shard, shard_of
from trimtab.features.recommend.model.report import Cluster
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.usage.profiling.history import History


def data(report):
    return json.loads(trimtab.render(report, "json"))


def codes(report):
    return [note["code"] for note in report["notes"]]


def test_a_namespace_keeps_its_shard_for_ever():
    # The first 8 bytes of `printf default | sha256sum`.
    assert shard_of("default", 10_000) == 0x37A8EEC1CE19687D % 10_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [("4/4", "from 0/4 to 3/4"), ("0/0", "from 1 to"), ("1", "not I/N"), ("-1/2", "not I/N")],
)
def test_a_wrong_shard_is_refused(run, text, cause):
    assert cause in run("recommend", "--demo", f"--shard={text}").refusal


def test_the_only_shard_is_the_whole(demo):
    prices = {"cpu_price": 0.03, "memory_price": 0.004}
    assert trimtab.recommend(demo=True, history="2d", shard="0/1", **prices) == demo[0]


def test_a_named_workload_need_not_be_in_this_shard(demo):
    row = demo[0].containers[0]
    other = (shard_of(row.namespace, 2) + 1) % 2
    name = f"{row.kind}/{row.workload}"
    report = trimtab.recommend(demo=True, workloads=name, shard=f"{other}/2")
    assert (report.containers, [note.code for note in report.notes]) == ((), ["shard"])


def test_shards_can_be_merged_in_steps(demo, run, save):
    whole, (first, second, third) = demo
    part = run("merge", save("a", third), save("b", first), "-ojson")
    assert part.status == 3 and "Missing: shard 1/3" in part.err
    report = json.loads(part.out)
    assert (report["complete"], report["savings"]["nodes"]) == (False, None)

    merged = run("merge", save("c", part.out), save("d", second), "-ojson")
    assert whole.savings.nodes.freed and merged.report == data(whole)
    assert run("merge", save("e", merged.out), "-ojson").report == data(whole)
    assert run("merge", save("e", merged.out), "-opatch").out == trimtab.render(whole, "patch")


def test_unread_namespaces_of_all_shards_are_one_note():
    names = "abcdefgh"
    spaces = tuple(Namespace(n, (workload("1 1Gi", namespace=n),)) for n in names)

    def scan(shard=None):
        selection = Selection(shard=shard and parse_shard(shard))
        builder = ReportBuilder(
            Snapshot(spaces, (node("4 16Gi"),)), selection, Span(DAY, 2 * DAY), settings()
        )
        for planner in builder.planners:
            if planner.namespace.name == "a":
                builder.add(planner, History())
            else:
                builder.add_unread(planner, "it timed out")
        return builder.report(Cluster(source="prometheus", name="c"), {})

    merged = merge(ReportPart("", scan(f"{index}/3")) for index in range(3))
    assert merged == scan() and not merged.complete
    assert "b, c, d, e, f and 2 more" in merged.notes[0].message


def test_a_jobs_logs_are_read_from_the_standard_input(demo):
    whole, shards = demo
    first, second, third = (trimtab.render(shard, "json") for shard in shards)
    log = "".join(
        [
            "trimtab: cannot reach the store; tried:\n  monitoring/prometheus\nRun doctor.\n",
            "trimtab: This is only shard 2/3.\n" + third,
            first.replace("\n", "\ntrimtab: in the midst\n", 1),
            json.dumps(json.loads(second)) + "\ntrimtab: the end\n",
        ]
    )
    command = [sys.executable, "-m", "trimtab", "merge", "-", "-ojson"]
    done = subprocess.run(command, input=log, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == data(whole)


def test_windows_that_differ_give_the_earliest_and_a_note(demo, run, save):
    end = demo[0].window.end

    def merged(gap):
        ends = (end, end - gap)
        shards = [
            trimtab.recommend(demo=True, history="1h", at=at, shard=f"{index}/2")
            for index, at in enumerate(ends)
        ]
        return run("merge", save("log", *shards), "-ojson"), shards[1]

    done, earliest = merged(timedelta(minutes=5))
    assert done.report["window"] == data(earliest)["window"]
    assert codes(done.report) == ["windows-differ"]
    assert "not of one scan" in merged(timedelta(days=2))[0].refusal


def test_reports_of_different_namespaces_add_up_but_for_nodes(demo, run, save):
    whole = demo[0]
    first, *rest = sorted({row.namespace for row in whole.containers})
    given = {"demo": True, "history": "2d", "cpu_price": 0.03, "memory_price": 0.004}
    parts = [trimtab.recommend(**given, namespace=n) for n in (first, rest)]
    merged = run("merge", save("parts", *parts), "-ojson")
    for key in ("containers", "totals"):
        assert merged.report[key] == data(whole)[key]
    assert merged.report["savings"]["nodes"] is None
    again = run("merge", save("merged", merged.out), save("first", parts[0]))
    assert f"both have the namespace {first}" in again.refusal


def with_shard(report, **fields):
    return structs.replace(report, shard=structs.replace(report.shard, **fields))


def test_merge_names_the_cause(demo, run, save):
    whole, (first, second, third) = demo
    text = trimtab.render(second, "json")
    newer = zlib.compress(msgspec.msgpack.encode({"version": 999}))
    wrong = {
        "shard 0/3 is given twice": first,
        "is of 3 shards but": with_shard(first, count=4, indexes=(3,)),
        '--history is "2d" in': structs.replace(second, settings={"history": "7d"} | {
            key: value for key, value in second.settings.items() if key != "history"
        }),
        "overlaps shard 1/3": structs.replace(third, containers=second.containers),
        "is an unsharded report": whole,
        "shard.data is damaged": with_shard(second, data=second.shard.data[:-9]),
        "numbers have been changed": with_shard(second, indexes=(3,)),
        "shard from a newer trimtab": with_shard(second, data=newer),
        "version 2, from a newer trimtab": text.replace('"version": 1', '"version": 2', 1),
        "it is not JSON": "NAME  READY\n",
        'it lacks "version"': '{"kind": "List"}',
        "it is empty": "",
        "only the message 'trimtab: no store'": "trimtab: no store\n",
        "--tail=-1": text + text[text.rindex('\n  "shard"') + 1 :],
        "without --prefix": "[pod/scan-0/trimtab] {\n",
        "correct it there, or save one": text[: text.index('  "totals"')] + '  "totals": {',
    }  # fmt: skip
    for cause, other in wrong.items():
        message = run("merge", save("first.json", first), save("other.json", other)).refusal
        assert cause in message and "other.json" in message, message
    assert "has every namespace" in run("merge", save("twice", whole, whole)).refusal
    assert "cannot read report" in run("merge", "absent.json").refusal
    assert "name the reports" in run("merge").refusal


def test_a_shard_takes_a_line_of_the_log_for_each_row(demo, run, tmp_path):
    flags = ["--demo", "--history=2d", "--cpu-price=0.03", "--memory-price=0.004", "-ojson"]
    logs = [run("recommend", *flags, f"--shard={index}/3").out for index in range(3)]
    rows = [json.loads(line.rstrip(",")) for line in "".join(logs).splitlines() if '{"' in line]
    assert [json.loads(log) for log in logs] == [data(shard) for shard in demo[1]]
    assert rows == [row for shard in demo[1] for row in data(shard)["containers"]]

    log = tmp_path / "log"
    log.write_text("".join(logs))
    assert json.loads(run("merge", log, "-ojson").out) == data(demo[0])
    rotated = log.read_text()
    log.write_text(rotated[rotated.index('    {"') :])
    assert "lacks its start" in run("merge", log).refusal
