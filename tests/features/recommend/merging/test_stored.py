"""Shards that a release has saved must merge in every later one."""

import json
from pathlib import Path

SAVED = Path(__file__).with_name("version-1.jsonl")  # the demo in two shards; never remake it


def test_shards_of_version_1_merge_whole(run):
    parts = [json.loads(line) for line in SAVED.read_text().splitlines()]
    merged = json.loads(run("merge", SAVED, "-ojson").out)
    assert merged["complete"]
    assert len(merged["containers"]) == sum(len(each["containers"]) for each in parts)
    assert all(each["savings"]["nodes"] is None for each in parts)
    assert merged["savings"]["nodes"]["freed"] > 0  # from the layout in the first one's data
