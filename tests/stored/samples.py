"""Reads the samples in version-1/, which trimtab wrote at commit 75e8fac.

The samples stand for what users have stored, so never edit or regenerate them. tests/README.md
says how each was made.
"""

import json
from pathlib import Path

import msgspec
import yaml

SAMPLES = Path(__file__).with_name("version-1")


def read_json(name):
    return json.loads((SAMPLES / name).read_text(encoding="utf-8"))


def read_objects(name):
    return list(yaml.safe_load_all((SAMPLES / name).read_text(encoding="utf-8")))


def reencoded(value, struct):
    """Gives what trimtab would write back after reading `value` into `struct`."""
    return json.loads(msgspec.json.encode(msgspec.json.decode(json.dumps(value), type=struct)))


def without_new_keys(current, sample):
    """Drops from `current` the keys that `sample` lacks, since a format may gain keys."""
    if isinstance(current, dict) and isinstance(sample, dict):
        return {k: without_new_keys(v, sample[k]) for k, v in current.items() if k in sample}
    if isinstance(current, list) and isinstance(sample, list):
        return [without_new_keys(*pair) for pair in zip(current, sample, strict=True)]
    return current


def assert_whole(current, sample):
    assert without_new_keys(current, sample) == sample
