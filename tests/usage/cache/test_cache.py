"""The cache gives back exactly what it was given, or nothing."""

import os
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.support.profiles import WINDOW, assert_same, messy_series, profile_of, usage_of
from trimtab.k8s.attribution import Attribution, OwnerLink
from trimtab.k8s.workloads import OomKill, Owner
from trimtab.usage.cache import database as cache_module
from trimtab.usage.cache.database import Cache, Cached, decode_profile, encode_profile
from trimtab.usage.profile import Profile
from trimtab.usage.profiling.history import History, UsageGroup, reduce_groups

WEB = Owner("StatefulSet", "web")


@pytest.fixture(scope="module")
def cached():
    pods = [usage_of(messy_series(seed)) for seed in range(3)]
    groups = [UsageGroup(f"c{n}", own, [Attribution(WEB)] * len(own)) for n, own in enumerate(pods)]
    state = History(
        links=frozenset({OwnerLink(Owner("Pod", "web-a0"), WEB)}),
        oom_kills=(OomKill("web-a0", "uid", "c0", 1, WINDOW.start, 2.0**30),),
    )
    return Cached(WINDOW, History.join([state, reduce_groups(groups, WINDOW).history]))


def assert_intact(found: Cached, wanted: Cached):
    ours, theirs = found.history, wanted.history
    assert (found.span, ours.pods) == (wanted.span, theirs.pods)
    assert (ours.links, ours.oom_kills) == (theirs.links, theirs.oom_kills)
    assert ours.profiles.keys() == theirs.profiles.keys()
    for key, profile in theirs.profiles.items():
        assert_same(ours.profiles[key], profile)


def saved(folder, cached):
    Cache(folder, "backend").save("shop", cached)
    [path] = folder.iterdir()
    return path


@pytest.mark.parametrize("seed", range(20))
def test_the_codec_round_trips(seed):
    profile = profile_of(messy_series(seed, pods=("web-a0", "web-b0")[: seed % 2 + 1]))
    assert_same(decode_profile(encode_profile(profile)), profile)


def test_the_codec_round_trips_an_empty_profile():
    assert_same(decode_profile(encode_profile(Profile())), Profile())


def test_history_comes_back_only_for_its_own_backend_and_namespace(tmp_path, cached):
    saved(tmp_path, cached)
    assert_intact(Cache(tmp_path, "backend").load("shop"), cached)
    assert Cache(tmp_path, "backend").load("mail") is None
    assert Cache(tmp_path, "other").load("shop") is None


def test_sizing_is_given_the_presence_of_every_pod(tmp_path, cached):
    saved(tmp_path, cached)
    assert cached.history.pods
    assert Cache(tmp_path, "backend").load("shop", to_size=True).history.pods == cached.history.pods


def test_a_file_under_the_name_of_another_is_refused(tmp_path, cached):
    shop = saved(tmp_path, cached)
    cache = Cache(tmp_path, "backend")
    cache.save("mail", cached)
    [mail] = set(tmp_path.iterdir()) - {shop}
    shop.replace(mail)
    assert cache.load("mail") is None


def test_damage_never_changes_what_is_loaded(tmp_path, cached):
    path = saved(tmp_path, cached)
    good, random, refused = path.read_bytes(), np.random.default_rng(1), 0
    flipped = [*range(120), *random.choice(np.flatnonzero(np.frombuffer(good, np.uint8)), 250)]
    damaged = [good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in flipped]
    for data in (*damaged, *(good[:size] for size in range(0, len(good), 4096))):
        path.write_bytes(data)
        cache = Cache(tmp_path, "backend")
        if found := cache.load("shop"):
            assert_intact(found, cached)
        else:
            assert "damaged" in cache.problem
            refused += 1
    assert refused > 200


def test_two_versions_keep_their_own_files(tmp_path, cached, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cache_module, "FORMAT_VERSION", cache_module.FORMAT_VERSION + 1)
        newer = saved(tmp_path, cached)
    before, cache = newer.read_bytes(), Cache(tmp_path, "backend")
    assert cache.load("shop") is None
    cache.save("shop", cached)
    assert (newer.read_bytes(), cache.problem) == (before, "")


def test_a_file_of_a_newer_version_is_not_read(tmp_path, cached):
    with closing(sqlite3.connect(saved(tmp_path, cached))) as database:
        database.execute(f"PRAGMA user_version = {cache_module.FORMAT_VERSION + 1}")
    assert Cache(tmp_path, "backend").load("shop") is None


@contextmanager
def bound_by_permissions():
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_cache_is_read_and_says_that_it_cannot_be_written(cached):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saved(folder, cached).chmod(0o444)
        folder.chmod(0o555)
        cache = Cache(folder, "backend")
        with bound_by_permissions():
            cache.save("shop", Cached(WINDOW, History()))
            cache.tidy()
            found = cache.load("shop")
    assert_intact(found, cached)
    assert "--cache-dir" in cache.problem


def test_only_our_own_old_files_are_tidied_away(tmp_path):
    names = ("history-1.sqlite", "history-2.partial", "notes.sqlite", "history-3.partial")
    for name in names:
        (tmp_path / name).touch()
    for name in names[:3]:
        os.utime(tmp_path / name, (0, 0))
    Cache(tmp_path, "backend").tidy()
    assert {path.name for path in tmp_path.iterdir()} == set(names[2:])
