"""Situations that broke other tools, from usage through the report to the API server."""

import base64
import contextlib
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from tests.cluster.snapshot.objects import APPS, ARGO, install_crd, unlisted
from tests.features.apply.shop import HASH, READY, app, said
from tests.features.recommend.logic.test_admission_on_a_server import settle
from tests.lab.kubelab.common import wait_for
from tests.support.builders import codes, limit_range, quota, resources

MODES = pytest.mark.parametrize("mode", ["in-place", "rollout"])


def changed_by(mode, workload, pod):
    return pod if mode == "in-place" else workload


def test_a_rollouts_borrowed_template_is_patched_once(shop):
    install_crd(shop.api, ARGO, "Rollout")
    base = shop.controller("Deployment", "base", spec={"replicas": 0})
    borrowed = {"apiVersion": APPS, "kind": "Deployment", "name": "base"}
    rollout = shop.add(ARGO, "Rollout", "web", {"replicas": 1, "workloadRef": borrowed})
    owner = shop.controller("ReplicaSet", f"web-{HASH}", rollout)
    pod = shop.pod(f"web-{HASH}-x2k4p", owner, status=READY, labels={"app": "any"})
    shop.recommend({"web": "200m 1Gi"}, resource="cpu", strategy="krr")
    assert (shop.apply().status, shop.sizes(pod)) == (0, "200m 1Gi")
    done = shop.roll()
    assert "Rollout/web, Deployment base" in done.out and "1 step: 1 done" in done.out
    assert (shop.sizes(base), shop.get(rollout)["spec"]) == ("200m 1Gi", rollout["spec"])


@MODES
def test_an_operators_workload_is_left_to_its_owner(shop, mode):
    database = shop.controller("StatefulSet", "web", unlisted("example.com/v1", "Database", "main"))
    pod = shop.pod("web-0", database, status=READY, labels={"app": "any"})
    (row,) = shop.recommend({"app": "200m 200Mi"}).containers
    assert row.recommended != row.current
    target = {"api_version": APPS, "kind": "StatefulSet", "name": "web"}
    for forged in ({}, {"target": target}):
        shop.edit(lambda report: report["containers"][0].update(forged))  # noqa: B023
        assert "Database/main (example.com/v1) owns this" in said(shop.apply("--mode", mode))
    assert (shop.sizes(database), shop.sizes(pod)) == ("1 1Gi", "1 1Gi")


@MODES
def test_a_limit_range_caps_the_change_and_refuses_an_edit_beyond_it(shop, mode):
    item = changed_by(mode, *shop.deploy("1 256Mi - 2Gi"))
    shop.limit_range(limit_range(most="- 2560Mi", ratio="- 8"))
    shop.want("1 768Mi - 6Gi")
    done = shop.apply("--mode", mode)
    assert done.status == 3 and "LimitRange bounds's memory maximum of 2560Mi" in said(done)
    assert shop.sizes(item) == "1 256Mi - 2Gi"
    (row,) = shop.recommend({"web": "1 2100Mi"}, resource="memory", min_memory="3Gi").containers
    assert "limit-range" in codes(row)
    assert (shop.apply("--mode", mode).status, shop.sizes(item)) == (0, "1 2560Mi - 2560Mi")


@MODES
def test_an_edit_beyond_the_quota_is_refused(shop, mode):
    item = changed_by(mode, *shop.deploy())
    shop.quota(quota("- 4Gi"), resources("- 1Gi"))
    settle(shop.api)
    shop.want("1 5Gi")
    done = shop.apply("--mode", mode)
    assert done.status == 3 and "budget" in said(done) and shop.sizes(item) == "1 1Gi"


def test_a_pod_never_outgrows_its_nodes(shop):
    web, _ = shop.deploy(pod={"nodeSelector": {"pool": shop.name}})
    metadata = {"name": shop.name, "labels": {"pool": shop.name}}
    status = READY | {"allocatable": {"cpu": "4", "memory": "7700M"}}
    shop.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
    try:
        shop.want("1 9G")
        assert "node-size: Each pod would need" in said(shop.roll())
        assert shop.sizes(web) == "1 1Gi"
        assert "node-size" in codes(*shop.recommend({"web": "1 9G"}, resource="memory").containers)
        assert (shop.roll().status, shop.sizes(web)) == (0, "1 7343Mi")
    finally:
        shop.api._api.send("DELETE", f"/api/v1/nodes/{shop.name}")


@MODES
def test_unmanaged_fields_stay_and_no_request_passes_its_limit(shop, mode):
    item = changed_by(mode, *shop.deploy("1 256Mi 2 512Mi"))
    shop.want("1 600Mi 2 512Mi")
    assert "above its limit" in shop.apply("--mode", mode).refusal
    used = {"web": "200m 600Mi"}
    shop.recommend(used, resource="cpu", strategy="krr")
    assert (shop.apply("--mode", mode).status, shop.sizes(item)) == (0, "200m 256Mi 2 512Mi")
    (row,) = shop.recommend(used, resource="memory", limits="keep").containers
    assert "limit-binding" in codes(row)
    assert shop.apply("--mode", mode, "--cool-down=0").status == 0
    assert shop.sizes(item) == "200m 512Mi 2 512Mi"


@MODES
def test_two_containers_under_a_pod_limit_range_settle_at_once(shop, mode):
    web, pod = shop.deploy(app("1 256Mi - 256Mi"), app("1 256Mi - 256Mi", "side"))
    shop.limit_range(limit_range("Pod", most="- 1Gi"))
    used = {"app": "1 480Mi", "side": "1 470Mi"}
    rows = shop.recommend(used, resource="memory").containers
    assert all("limit-range" in codes(row) for row in rows)
    assert "1 step: 1 done" in shop.apply("--mode", mode).out
    if mode == "rollout":
        shop.delete(pod)
        shop.spawn(web, "new")
    shop.recommend(used, resource="memory")
    assert "Nothing to change" in shop.apply("--mode", mode, "--cool-down=0").out


def test_replacements_at_the_old_size_stop_the_run_after_one_workload(shop, monkeypatch):
    monkeypatch.setattr("trimtab.features.apply.workflow.execution._MOST_CHANGING", {"rollout": 1})
    (first, old), (second, _) = shop.deploy(name="a"), shop.deploy(name="b")
    shop.want(dict.fromkeys("ab", "250m 1Gi"))
    with ThreadPoolExecutor(1) as thread:
        applying = thread.submit(shop.roll, observe="1ms")
        wait_for("the patch", lambda: shop.sizes(first) == "250m 1Gi", step=0.02)
        owner = unlisted(APPS, "ReplicaSet", f"a-{HASH}")
        shop.pod(f"a-{HASH}-new", owner, status=READY, labels=old["metadata"]["labels"])
        shop.settle(first)
    assert "came back without the new size" in said(applying.result())
    assert shop.sizes(second) == "1 1Gi"
    assert "Nothing to change" in shop.roll("deploy/a", "--cool-down=0").out


class _Resetter(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = [{"op": "add", "path": "/spec/containers/0/resources/requests/cpu", "value": "1"}]
        answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": answer}).encode())


@contextlib.contextmanager
def resetting_webhook(shop):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Resetter) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = {"url": f"https://127.0.0.1:{server.server_port}"}
        address["caBundle"] = base64.b64encode(authority.cert_pem.bytes()).decode()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": "reset.example.com",
            "clientConfig": address,
            "rules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": shop.name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
        shop.create(*kind, shop.name, webhooks=[hook])
        try:
            yield
        finally:
            server.shutdown()


def test_no_pod_is_replaced_where_a_webhook_would_give_it_the_old_size(shop):
    web, _ = shop.deploy()
    shop.want("250m 1Gi")
    with resetting_webhook(shop):
        wait_for("the webhook", lambda: "overruled" in shop.roll("--dry-run").out, step=0.05)
        done = shop.roll()
    assert done.status == 3 and "whatever the template says" in said(done)
    assert shop.get(web)["metadata"]["generation"] == 1
