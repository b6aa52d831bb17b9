"""With the webhook down, slow, distrusted or behind, a pod is what it would be without it."""

import json
import os
import signal
import socket
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import pytest

from benchmarks.fleet.api import ApiError
from benchmarks.fleet.servers import free_ports
from tests.operator.webhook.support import (
    CONFIGURATION,
    NAME,
    NEW_POD,
    TEMPLATE,
    caller,
    container,
    eventually,
    reference,
    secret_path,
)
from trimtab.operator.logs import MAX_QUEUED_LINES
from trimtab.operator.webhook import keys
from trimtab.operator.webhook.server import MAX_BODY_BYTES

pytestmark = pytest.mark.lab


def assert_created_as_before(team, workload):
    pod, plain = team.pod(workload, dry_run=False), team.pod(workload, owned=False)
    assert pod["spec"] == plain["spec"]
    assert "annotations" not in pod["metadata"]


def reconfigure(env, seconds=30, **address):
    hooks = [{"name": "size.trimtab.dev", "clientConfig": address, "timeoutSeconds": seconds}]
    env.api.patch(CONFIGURATION, {"webhooks": hooks})


def test_down(env, team):
    workload = team.sized_workload()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        reconfigure(env, url=f"https://127.0.0.1:{closed.getsockname()[1]}/size")
        try:
            eventually(lambda: team.size(workload), TEMPLATE)
            assert_created_as_before(team, workload)
        finally:
            reconfigure(env, **env.configuration["webhooks"][0]["clientConfig"])
    eventually(lambda: team.size(workload), NEW_POD)


def test_slow(env, team):
    workload = team.sized_workload()
    reconfigure(env, seconds=1)
    plain = team.pod(workload, owned=False)
    env.webhook.child.send_signal(signal.SIGSTOP)
    try:
        pod = team.pod(workload, dry_run=False)
    finally:
        env.webhook.child.send_signal(signal.SIGCONT)
        reconfigure(env)
    assert pod["spec"] == plain["spec"] and "annotations" not in pod["metadata"]
    eventually(lambda: team.size(workload), NEW_POD)


def test_holding_a_certificate_that_is_not_trusted_until_it_may_fix_that(env, team):
    workload = team.sized_workload()
    path = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{NAME}"
    rules = env.send("GET", path)["rules"]
    lesser = [each for each in rules if "patch" not in each["verbs"]]
    env.api.patch(path, {"rules": lesser})
    try:
        stranger = b64encode(keys.bundle([keys.issue("127.0.0.1", 1_700_000_000_000)])).decode()

        def is_stuck():
            reconfigure(env, caBundle=stranger)
            return "certificate-failing" in env.webhook.log.read_text()

        eventually(is_stuck)
        eventually(lambda: team.size(workload), TEMPLATE)
        assert_created_as_before(team, workload)
    finally:
        env.api.patch(path, {"rules": rules})
    env.api.patch(CONFIGURATION, {"metadata": {"labels": {"wake": "up"}}})
    eventually(lambda: team.size(workload), NEW_POD)


def test_with_a_watch_that_fails(env, team):
    workload = team.sized_workload()
    path = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{NAME}"
    rules = env.send("GET", path)["rules"]
    env.api.patch(path, {"rules": [r for r in rules if "rollouts" not in r["resources"]]})
    try:
        # A change to a definition ends the watches of its kind.
        definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/rollouts.argoproj.io"
        item = env.send("GET", definition)
        item["spec"]["names"]["shortNames"] = ["ro"]
        env.send("PUT", definition, item)
        eventually(lambda: env.webhook.metric("watches_fresh"), 0)
        assert_created_as_before(team, workload)
        assert env.webhook.status("/healthz") == env.webhook.status("/readyz") == 200
    finally:
        env.api.patch(path, {"rules": rules})
    eventually(lambda: team.size(workload), NEW_POD)


def test_a_pod_that_is_wrong_gets_the_servers_own_answer(team):
    workload = team.sized_workload()
    with pytest.raises(ApiError, match=r"spec.containers\[1\].name: Duplicate"):
        team.pod(workload, spec={"containers": [container(), container()]})
    for note in ("{", '{"version":1,"containers":{"app":{"original":{"limits":7}}}}'):
        assert team.size(workload, annotations={"trimtab.dev/sized": note}) == TEMPLATE


def test_a_log_that_nobody_reads_holds_up_no_pod(env, team):
    workload, ports = team.sized_workload(), free_ports(2)
    pod = {"metadata": {"ownerReferences": [reference(workload)]}}
    pod["spec"] = workload["spec"]["template"]["spec"]
    request = {"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}}
    request |= {"namespace": team.name, "object": pod}
    os.mkfifo(path := env.webhook.log.with_name(f"{ports[0]}.log"))
    pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    webhook = env.start(ports)
    try:
        eventually(lambda: webhook.status("/readyz"), 200)
        seen = bytearray()

        def has_logged_its_start():
            with suppress(BlockingIOError):
                seen.extend(os.read(pipe, 2**16))
            return b'"started"' in seen and b'"fresh"' in seen

        eventually(has_logged_its_start)
        with suppress(BlockingIOError):
            while os.write(pipe, b"\n"):
                pass
        address = secret_path(env)
        with caller(env, webhook) as http:
            for _ in range(MAX_QUEUED_LINES + 10):
                assert "patch" in http.post(address, json={"request": request}).json()["response"]
    finally:
        os.close(pipe)
        webhook.stop()


def test_bodies_that_are_not_reviews_are_refused_and_odd_reviews_allowed(env):
    address = secret_path(env)
    with caller(env, env.webhook) as http:
        bodies = {b"": 400, b"\xff": 400, b"{}": 400, b" " * (MAX_BODY_BYTES + 1): 413}
        bodies[b'{"request":{"uid":"1","object":' + b"[" * 100_000] = 400
        assert [http.post(address, content=b).status_code for b in bodies] == [*bodies.values()]
        create = {"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}}
        for request in ({"uid": "1"}, create, create | {"object": {"spec": {"containers": 3}}}):
            reply = http.post(address, content=json.dumps({"request": request}))
            assert reply.json()["response"] == {"uid": "1", "allowed": True}


def test_it_has_loaded_no_compiler_and_logged_only_json_without_faults(env, team):
    team.sized_workload()
    libraries = Path(f"/proc/{env.webhook.child.pid}/maps").read_text()
    assert "msgspec" in libraries and "llvmlite" not in libraries
    assert "error" not in {line["level"] for line in env.webhook.logged()}
