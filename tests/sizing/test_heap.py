"""Tests how a runtime's heap decides its container's memory, with the strategy's estimate given."""

from dataclasses import dataclass, replace

import pytest
from msgspec import structs

from tests.support.builders import (
    NOW,
    Seen,
    codes,
    container,
    hpa,
    kill,
    limit_range,
    message,
    plan_one,
    quota,
    report_of,
    settings,
    steady,
    workload,
)
from trimtab.base.errors import InputError
from trimtab.base.resources import GI, MI
from trimtab.base.times import DAY, HOUR
from trimtab.k8s.runtimes.heap import heap_at
from trimtab.k8s.runtimes.model import HeapFlag, HeapLocation, Runtime
from trimtab.usage.profile import MemoryDetail, RuntimeUsage

FIT, RESIZE = {"limits": "fit"}, {"resize_heap": True}
OPTIONS = HeapLocation("env", "JAVA_TOOL_OPTIONS")
DEFAULT_JVM = Runtime("jvm")


def fixed(size, name="jvm", *, initial=None, **fields):
    token = {"jvm": f"-Xmx{size}m", "go": f"{size}MiB", "node": f"--max-old-space-size={size}"}
    flag = HeapFlag(name, "max", token[name], **{"location": OPTIONS, "size": size * MI} | fields)
    first = initial and (HeapFlag(name, "initial", f"-Xms{initial}m", OPTIONS, initial * MI),)
    return Runtime(name, "fixed", size * MI, flag=flag, initial=first or ())


def percent(share):
    token = f"-XX:MaxRAMPercentage={share}"
    flag = HeapFlag("jvm", "max", token, OPTIONS, share=share / 100)
    return Runtime("jvm", "share", share=share / 100, flag=flag)


def metrics(live, name="jvm", *, hours=14 * 24, gc=0.002, **mebibytes):
    series = live and tuple((NOW // HOUR - age, live * MI) for age in reversed(range(hours)))
    sizes = {key: amount * MI for key, amount in mebibytes.items()}
    return RuntimeUsage(name, series, "live_bytes", gc_share=gc, **sizes)


@dataclass(frozen=True)
class SeenWith(Seen):
    runtime: RuntimeUsage | None = None

    def findings(self, workload, container):
        found = super().findings(workload, container)
        memory = MemoryDetail(runtime=self.runtime)
        return found._replace(evidence=replace(found.evidence, memory=memory))


def row_of(now, runtime, peak, usage=None, *, fields=None, kills=(), **options):
    """The row of a container whose working set peaked at `peak` MiB."""
    web = workload(container(now, runtime=runtime), **fields or {})
    seen = SeenWith(f"1 {round(peak * 1.1)}Mi", f"500m {peak}Mi", kills=kills, runtime=usage)
    return plan_one(web, seen, **options)


def memory(row):
    return tuple(side.memory / MI for side in (row.recommended.requests, row.recommended.limits))


PRETOUCHED = metrics(200, ceiling=2048, peak_committed=2048, peak_used=1400)


def pretouched(now="1 3Gi 2 3Gi", usage=PRETOUCHED, **options):
    return row_of(now, fixed(2048, initial=2048), 2170, usage, **options)


@pytest.mark.parametrize("now", ["1 1536Mi 2 1536Mi", "1 1536Mi 1 1536Mi"])
@pytest.mark.parametrize("runtime", [DEFAULT_JVM, None])
def test_a_limit_stays_if_the_heap_that_follows_it_has_nothing_to_spare(now, runtime):
    assert memory(row_of(now, runtime, 320, metrics(200, ceiling=371), **FIT))[1] == 1536


def test_a_limit_falls_as_far_as_the_heap_that_follows_it_holds_the_live_data():
    row = row_of("1 8Gi 2 8Gi", DEFAULT_JVM, 400, metrics(200, ceiling=2048), **FIT)
    request, limit = memory(row)
    assert 500 <= limit / 4 <= 640
    assert row.heap.recommended == limit * MI / 4 < request * MI
    again = row_of(f"1 {request:.0f}Mi 2 {limit:.0f}Mi", DEFAULT_JVM, 400, metrics(200), **FIT)
    assert again.recommended == again.current


def test_a_limit_leaves_room_outside_a_heap_that_is_most_of_it():
    row = row_of("1 4Gi 2 4Gi", percent(75), 200, metrics(40), **FIT)
    assert 160 <= memory(row)[1] * 0.25 < 300


@pytest.mark.parametrize("now", ["1 2Gi 2 2Gi", "1 2Gi 1 2Gi"])
@pytest.mark.parametrize("more", [{}, {"max_memory": "200Mi"}, {"min_change": "0"}])
@pytest.mark.parametrize(("name", "size"), [("jvm", 900), ("go", 700), ("node", 512)])
def test_no_limit_falls_below_a_stated_heap_and_its_overhead(now, more, name, size):
    row = row_of(now, fixed(size, name), 130, metrics(20, name), **FIT, **more)
    assert size * 1.1 < memory(row)[1] < size * 1.1 + 200


def test_a_limit_range_does_not_push_a_limit_below_the_heap():
    row = row_of("1 2Gi 2 2Gi", fixed(900), 130, metrics(20), ranges=[limit_range(most="- 800Mi")])
    assert memory(row)[1] == 2048


@pytest.mark.parametrize(
    ("usage", "named"),
    [
        (None, "jvm_gc_live_data_size_bytes"),
        (metrics(20, hours=3), "at most 3h"),
        (metrics(20)._replace(live=metrics(20).live[:-48]), "over a day"),
    ],
)
def test_a_limit_stays_without_enough_live_data(usage, named):
    row = row_of("1 2Gi 2 2Gi", fixed(900), 130, usage, **FIT, **RESIZE)
    assert (memory(row)[1], row.heap.changes) == (2048, ())
    assert named in message(row, "heap-no-live-data")


@pytest.mark.parametrize(
    ("runtime", "usage", "code", "reason"),
    [
        (fixed(900), RuntimeUsage("jvm", why_unknown="zero"), "heap-live-zero", "reads 0"),
        (Runtime("jvm", "unknown", reason="is in a Secret"), metrics(20), "heap-unknown", "Secret"),
        (DEFAULT_JVM, metrics(20, ceiling=1500), "heap-unknown", "1500Mi"),
        (fixed(900), metrics(20, ceiling=512), "heap-unknown", "512Mi"),
    ],
)
def test_memory_is_not_cut_if_the_heap_or_its_live_data_is_in_doubt(runtime, usage, code, reason):
    row = row_of("1 2Gi 2 2Gi", runtime, 130, usage, **FIT, **RESIZE)
    assert (memory(row), row.heap.changes) == ((2048, 2048), ())
    assert reason in message(row, code)


def test_a_request_covers_the_heap_that_a_jvm_has_yet_to_touch_but_is_not_raised_for_it():
    assert 1060 < memory(row_of("1 2Gi 2 2Gi", fixed(900), 130))[0] < 1200
    assert memory(row_of("1 500Mi 2 2Gi", fixed(900), 130))[0] == 500
    assert memory(row_of("1 2Gi 2 2Gi", fixed(900, "go"), 130))[0] == 143


@pytest.mark.parametrize(
    ("runtime", "usage", "annotations"),
    [
        (Runtime("go"), metrics(20, "go"), {}),
        (None, metrics(20), {"trimtab.dev/runtime": "none"}),
    ],
)
def test_an_honest_working_set_is_sized_as_any_other(runtime, usage, annotations):
    row = row_of("1 2Gi 2 2Gi", runtime, 200, usage, fields={"annotations": annotations}, **FIT)
    assert (memory(row), row.heap) == ((220, 250), None)


def test_without_the_option_a_row_only_says_what_a_smaller_heap_would_free():
    row, resized = pretouched(), pretouched(**RESIZE)
    assert (memory(row), row.heap.changes) == ((2387, 3072), ())
    assert row.heap.frees == (2387 - memory(resized)[0]) * MI
    assert "--resize-heap" in message(row, "heap-oversized")


@pytest.mark.parametrize("now", ["1 3Gi 2 3Gi", "1 3Gi 1 3Gi"])
@pytest.mark.parametrize("hours", [1, 14 * 24])
@pytest.mark.parametrize("next_run", [{}, FIT | RESIZE])
def test_a_heap_shrinks_with_its_memory_and_the_next_run_agrees(now, hours, next_run):
    usage = PRETOUCHED._replace(live=PRETOUCHED.live[-hours:])
    row = pretouched(now, usage, min_history="30s", **FIT, **RESIZE)
    (request, limit), heap = memory(row), round(row.heap.recommended / MI)
    assert 500 <= heap < heap + 160 < request <= limit <= 1024
    assert [each.new for each in row.heap.changes] == [f"-Xmx{heap}m", f"-Xms{heap}m"]
    then = f"1 {request:.0f}Mi {now.split()[2]} {limit:.0f}Mi"
    usage = usage._replace(ceiling=heap * MI, gc_share=0.02)
    again = row_of(then, fixed(heap, initial=heap), 2170, usage, min_history="30s", **next_run)
    assert (again.recommended, again.heap.changes) == (again.current, ())
    assert again.status in ("ok", "oversized")  # a Guaranteed pod requests its limit's headroom


def test_an_initial_heap_that_is_low_enough_stays():
    row = row_of("1 3Gi 2 3Gi", fixed(2048, initial=128), 2170, PRETOUCHED, **RESIZE)
    assert [each.old for each in row.heap.changes] == ["-Xmx2048m"]


@pytest.mark.parametrize("limits", ["raise", "fit"])
def test_a_percentage_is_rewritten_for_the_new_limit(limits):
    row = row_of("1 2731Mi 2 2731Mi", percent(75), 2170, PRETOUCHED, limits=limits, **RESIZE)
    (change,) = row.heap.changes
    heap = heap_at(percent(float(change.new.split("=")[1])), row.recommended.limits.memory)
    assert row.heap.needed <= heap < row.heap.needed * 1.01
    assert memory(row)[0] < 1024


def test_memory_outside_the_heap_stays_covered():
    row = row_of("1 4Gi 2 4Gi", fixed(2048), 3048, PRETOUCHED, **FIT, **RESIZE)
    assert row.heap.recommended / MI + 1000 < memory(row)[0] < 2048


def test_the_more_time_a_heap_is_collected_the_less_it_shrinks():
    rows = [pretouched(usage=PRETOUCHED._replace(gc_share=gc), **RESIZE) for gc in (0, 0.04, 0.06)]
    assert rows[0].heap.recommended < rows[1].heap.recommended < rows[2].heap.recommended == 2 * GI
    assert "6%" in message(rows[2], "heap-busy")


def test_a_heap_falls_by_at_most_half_until_its_live_data_has_shown_a_week():
    usage = PRETOUCHED._replace(live=PRETOUCHED.live[-2 * DAY // HOUR :])
    assert pretouched(usage=usage, **RESIZE).heap.recommended == 1040 * MI


@pytest.mark.parametrize(
    ("now", "more"),
    [
        ("1 3Gi 1 3Gi", {}),
        ("1 3Gi 2 3Gi", {"ranges": [limit_range(least="- 3Gi")]}),
        ("1 3Gi 2 3Gi", {"fields": {"autoscalers": hpa("memory")}}),
        ("1 3Gi 2 3Gi", {"kills": (kill("2Gi"),)}),
    ],
)
def test_a_heap_stays_if_its_memory_may_not_fall(now, more):
    row = pretouched(now, **more, **RESIZE)
    assert (row.heap.changes, row.recommended) == ((), pretouched(now, **more).recommended)


def test_a_heap_in_a_config_map_is_left_with_a_note_on_where_to_change_it():
    place = HeapLocation("config-map", "JAVA_OPTS", config_map="tuning", key="opts")
    runtime = fixed(2048, location=place, rewritable=False)
    row = row_of("1 3Gi 2 3Gi", runtime, 2170, PRETOUCHED, **FIT, **RESIZE)
    assert (row.heap.changes, memory(row)[0]) == ((), 2387)
    assert "ConfigMap tuning" in message(row, "heap-oversized")


def cramped(**options):
    usage = metrics(450, ceiling=512, peak_committed=512, gc=0.3)
    return row_of("1 700Mi 2 800Mi", fixed(512), 620, usage, **options)


def test_a_heap_that_is_too_small_is_flagged_and_grows_only_with_the_option():
    row = cramped()
    assert (row.status, row.heap.too_small, row.recommended) == ("starved", True, row.current)
    row = cramped(**RESIZE)
    assert 900 < row.heap.recommended / MI < min(memory(row)) - 160
    assert "heap-resized" in codes(row)


@pytest.mark.parametrize(
    "bound",
    [{"limits": "keep"}, {"max_memory": "1Gi"}, {"quotas": [quota("- - - 1Gi")]}],
)
def test_a_heap_does_not_grow_without_the_memory_for_it(bound):
    row = cramped(**bound, **RESIZE)
    assert (row.heap.changes, row.recommended) == ((), row.current)
    assert "the heap stays" in message(row, "heap-too-small")


def test_an_annotation_overrides_the_option():
    def annotated(text):
        return structs.replace(workload("1 1Gi"), annotations={"trimtab.dev/resize-heap": text})

    assert settings().for_workload(annotated("True")).resize_heap
    assert not settings(**RESIZE).for_workload(annotated("false")).resize_heap
    with pytest.raises(InputError, match="resize-heap"):
        settings().for_workload(annotated("yes please"))


@pytest.mark.parametrize(("key", "text"), [("resizeheap", "true"), ("heap", "lots")])
def test_a_wrong_heap_annotation_is_refused(key, text):
    with pytest.raises(InputError, match=key):
        settings().for_workload(workload("1 1Gi", annotations={f"trimtab.dev/{key}": text}))


@pytest.mark.parametrize("strategy", ["trimtab", "vpa", "krr", "crane"])
def test_no_strategy_lowers_the_limit_of_a_jvm_without_live_data(strategy):
    web = workload(container("1 1536Mi 2 1536Mi", runtime=DEFAULT_JVM))
    usage = {"web/app": [steady("100m 320Mi")]}
    (row,) = report_of([web], usage, strategy=strategy, min_history="1d", **FIT).containers
    assert 384 + 160 < memory(row)[0] < memory(row)[1] == 1536
