"""Katalyst's own answers, but for its flaws."""

import json
from fractions import Fraction

import pytest

from tests.features.pressure import builders as b
from tests.support.vectors import load_vectors
from trimtab.base.errors import InputError
from trimtab.features.pressure.logic.configuration import parse_threshold
from trimtab.features.pressure.logic.disks import judge
from trimtab.features.pressure.model import Threshold

VECTORS = load_vectors("pressure")
THRESHOLD_FLAWS = {
    **dict.fromkeys(("150%", "10000%", "10%%", "100m"), "error"),
    **dict.fromkeys(("0.0%", "100.0%"), "unset"),
}
CORRECTED = {
    "flaw: exactly 10% is met through float32": ("NOT_MET", []),
    "flaw: unsorted when all fit": ("HARD_MET", ["big", "batch", "batch-tiny", "small"]),
    "flaw: both met, no byte candidates": ("HARD_MET", ["small"]),
    "flaw: small disk, inodes still fire": ("NOT_MET", []),
    "flaw: zero inodes reported": ("NOT_MET", []),
}


@pytest.mark.parametrize("case", VECTORS["thresholds"], ids=lambda case: case["input"])
def test_thresholds(case):
    text = case["input"]
    kind = THRESHOLD_FLAWS.get(text) or next(key for key in case if key != "input")
    if kind == "error":
        with pytest.raises(InputError, match="write"):
            parse_threshold(text)
    elif kind == "fraction":
        exact = Fraction(case["fraction"]).limit_denominator(1000)
        assert parse_threshold(text) == Threshold(exact, relative=True)
    else:
        assert parse_threshold(text) == (Threshold(case[kind]) if kind == "quantity" else None)


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_verdicts_and_rankings(case):
    expect, disk = case["expect"], case["imageFs"]
    assert case["name"].startswith("flaw") == (case["name"] in CORRECTED)
    met, victims = CORRECTED.get(case["name"], (expect["met"], expect["victims"]))
    settings = b.configured(b.configuration({k: json.dumps(v) for k, v in case["config"].items()}))
    reading = b.sample(
        *(b.pod(each["name"], each["usedBytes"], each["inodesUsed"]) for each in VECTORS["pods"]),
        free=disk["availableBytes"],
        size=disk.get("capacityBytes"),
        inodes_free=disk.get("inodesFree"),
        inodes=disk.get("inodes"),
    )
    assert (judge(reading, settings, b.NOW).verdict == "pressure") == (met == "HARD_MET")
    if met == "HARD_MET":
        qos = {p["name"]: {"annotations": b.RECLAIMED} for p in VECTORS["pods"] if p["reclaimed"]}
        top = b.choice(reading, settings, **qos).ranked[: case["topN"]]
        assert b.names(top) == victims
        assert all(each.grace_period_seconds == expect["gracePeriodSeconds"] for each in top)
