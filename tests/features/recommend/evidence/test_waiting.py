"""What a row says while it waits for a whole week."""

import numpy as np
import pytest

import trimtab
from tests.sizing.risk.shapes import DAY, pod
from tests.support.builders import WINDOW, message, report_of, settings, workload
from tests.support.paths import PROJECT
from trimtab.base.resources import describe
from trimtab.base.times import HOUR
from trimtab.k8s.workloads import Incident
from trimtab.sizing.coverage import coverage_of
from trimtab.sizing.cuts import missing_evidence
from trimtab.sizing.estimates import Subject
from trimtab.sizing.evidence import Evidence, Extent
from trimtab.sizing.model import Usage
from trimtab.usage.profile import SLOT

EXAMPLE = PROJECT / "examples" / "usage.csv"


@pytest.fixture(scope="module")
def example():
    return trimtab.recommend(from_file=EXAMPLE)


def test_the_row_says_where_the_full_cut_would_end(example):
    db, web = example.containers
    (settled,) = trimtab.recommend(
        from_file=EXAMPLE, workloads="deploy/web", min_history="1d"
    ).containers
    cpu, memory = (describe(each, settled.recommended.requests[each]) for each in ("cpu", "memory"))
    assert f"come to {cpu} of CPU and {memory} of memory" in message(web, "partial-week")
    assert "come to" not in message(db, "partial-week")


def test_a_request_that_cannot_take_a_step_says_why_it_stays():
    usage = pod(np.full(3 * DAY, 0.05), np.full(3 * DAY, 0.2))
    (row,) = report_of([workload("1100m 4Gi")], {"web/app": [usage]}).containers
    assert row.recommended.requests.cpu == 1.1
    assert "CPU stays until then, as a step to 1024m is too small" in message(row, "partial-week")


def test_only_a_row_that_waits_for_a_cut_is_tagged(example):
    lines = trimtab.render(example, "markdown").splitlines()
    assert ["whole week" in line for line in lines if line.startswith("| `")] == [False, True]


def test_a_coarse_file_has_one_length_of_history(example):
    assert "only 2d of history" in message(example.containers[1], "estimate")


def test_a_crash_loop_is_named_as_the_reason_for_a_short_history():
    web = workload("2 4Gi")
    hours = range(WINDOW.start + 4 * 24 * HOUR, WINDOW.end - HOUR, HOUR)
    loop = tuple(Incident(time, "web-0", "app", "crash-loop", "") for time in hours)
    subject = Subject(web, web.spec.containers[0], WINDOW, incidents=loop)
    coverage = coverage_of(subject, np.arange(WINDOW.start // SLOT, WINDOW.end // SLOT))
    extents = {"cpu": Extent(WINDOW.length, WINDOW, 14 * DAY, coverage)}
    (note,) = missing_evidence(subject, Evidence(Usage(), extents, None, 1, False), settings())
    assert "of history outside a crash loop has not shown a whole week" in note.message
