"""Checks that the Secret and the caBundle are shared, restored and renewed."""

import json
import ssl
import subprocess
import time
from base64 import b64decode, b64encode

import pytest

from benchmarks.fleet.servers import free_ports, program
from tests.operator.webhook.support import (
    CONFIGURATION,
    NAME,
    NEW_POD,
    SECRET,
    caller,
    container,
    eventually,
    reference,
    secret_path,
)
from trimtab.base.times import DAY, HOUR, SECOND
from trimtab.cluster.guard.registration import KEYS
from trimtab.operator.webhook import keys

HOST = "127.0.0.1"
NOW = 1_800_000_000_000


def stored(env):
    return keys.decode(b64decode(env.send("GET", SECRET).get("data", {}).get(KEYS, "")))


def trusted(env):
    address = env.send("GET", CONFIGURATION)["webhooks"][0]["clientConfig"]
    return b64decode(address.get("caBundle", ""))


def served(process):
    return ssl.get_server_certificate((HOST, process.tls_port)).encode()


def store(env, content):
    env.api.patch(SECRET, {"data": {KEYS: content and b64encode(content).decode()}})


def test_through_three_years_what_is_served_was_already_trusted_a_day_before():
    pairs, trusted_before, seen = [], None, set()
    for now in range(NOW, NOW + 3 * 365 * DAY, DAY):
        pairs = keys.to_keep(pairs, [], HOST, now)
        pair = keys.to_serve(pairs, now)
        assert pair in (trusted_before or pairs) and pair.expires - now > 30 * DAY
        assert len(pairs) <= 2
        trusted_before = pairs
        seen.add(pair)
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("host", "issued"), [("other.svc", NOW), (HOST, NOW - 400 * DAY), (HOST, NOW + 2 * HOUR)]
)
def test_a_certificate_for_another_name_or_time_is_replaced(host, issued):
    unfit = keys.issue(host, issued)
    (pair,) = keys.to_keep([unfit], [unfit], HOST, NOW)
    assert pair != unfit and pair.is_valid_for(HOST, NOW)


def test_keys_that_are_damaged_or_do_not_belong_together_are_not_read():
    one, other = keys.issue(HOST, NOW), keys.issue(HOST, NOW)
    mixed = keys.bundle([one]).decode() + other.pem[len(keys.bundle([other])) :]
    good = keys.encode([one])
    assert keys.decode(good) == [one] and "KEY" not in repr(one)
    for damaged in (b"", b"\xff", b"[1]", good[:-30] + b'"]', good.replace(b"PRIVATE", b"OTHER")):
        assert keys.decode(damaged) == []
    assert keys.decode(json.dumps([mixed]).encode()) == []


@pytest.mark.lab
def test_a_damaged_secret_and_a_lost_bundle_are_restored_with_the_same_certificate(env, team):
    workload, pairs = team.sized_workload(), stored(env)
    for damage in (b"not keys", None):
        store(env, damage)
        eventually(lambda: stored(env), pairs)
    path = secret_path(env)
    env.send("PUT", CONFIGURATION, env.configuration | _version(env))  # as a forced upgrade does
    eventually(lambda: trusted(env), keys.bundle(pairs))
    assert secret_path(env) == path
    eventually(lambda: team.size(workload), NEW_POD)


def _version(env):
    return {"metadata": env.send("GET", CONFIGURATION)["metadata"]}


@pytest.mark.lab
def test_its_account_can_change_nothing_but_the_bundle_and_read_no_other_secret(env):
    def attempt(*words):
        argv = [program("kubectl"), f"--kubeconfig={env.kubeconfig}", *words]
        return subprocess.run(argv, capture_output=True, text=True, check=False).stderr

    widened = '[{"op":"add","path":"/webhooks/0/rules/0/resources/-","value":"secrets"}]'
    patch = ("patch", "mutatingwebhookconfiguration", f"zz-{NAME}", "--type=json", "-p", widened)
    eventually(lambda: "sets only its caBundle" in attempt(*patch, "--dry-run=server"))
    moved = '[{"op":"add","path":"/webhooks/0/clientConfig/url","value":"https://127.0.0.1:1/"}]'
    assert "sets only its caBundle" in attempt(*patch[:-1], moved, "--dry-run=server")
    assert "forbidden" in attempt("get", "--raw", SECRET.removesuffix(f"/{NAME}"))


@pytest.mark.lab
def test_two_replicas_renew_one_certificate_and_no_pod_goes_unsized(env, team):
    second = env.start(free_ports(2))
    workload, (first,) = team.sized_workload(), stored(env)
    eventually(lambda: second.status("/readyz"), 200)
    assert served(second) == served(env.webhook) == keys.bundle([first])

    brief = keys.issue(HOST, int(time.time() * SECOND), 5 * SECOND)
    store(env, keys.encode([brief]))
    eventually(lambda: len(stored(env)), 2)
    pairs = stored(env)
    eventually(lambda: trusted(env), keys.bundle(pairs))
    eventually(lambda: team.size(workload), NEW_POD)
    certificates = set()
    while time.time() * SECOND < brief.expires + SECOND / 2:
        assert team.size(workload) == NEW_POD
        certificates.add(served(env.webhook))
        time.sleep(0.1)
    assert pairs[0] == brief and stored(env)[-1] == pairs[1]
    assert served(second) == served(env.webhook) == keys.bundle(pairs[1:])
    assert certificates <= {keys.bundle([each]) for each in pairs}
    assert second.stop() == 0
    for process in (second, env.webhook):
        log = process.log.read_text()
        assert not any(line in log for pair in pairs for line in pair.pem.splitlines()[1:3])
        assert "PRIVATE" not in log


@pytest.mark.lab
def test_a_caller_that_is_not_the_api_server_learns_no_size_and_reserves_no_quota(env, team):
    team.quota("all", {"requests.memory": "100Gi"})
    workload = team.sized_workload()
    huge = {"containers": [container(written={"requests": {"memory": "1Ti"}})]}
    request = {"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}}
    owned = {"ownerReferences": [reference(workload)]}
    counted, path = env.webhook.metric("admissions_total"), secret_path(env)
    with caller(env, env.webhook) as http:
        for spec in (huge, workload["spec"]["template"]["spec"]):
            request |= {"namespace": team.name, "object": {"metadata": owned, "spec": spec}}
            for guess in ("/size", "/", "/size/", "/size/é", path[:-1], f"{path}0"):
                assert http.post(guess, json={"request": request}).status_code == 404
    assert team.size(workload) == NEW_POD
    assert env.webhook.metric("admissions_total") == counted
    assert path not in env.webhook.log.read_text()
