"""Shares one API server and one webhook, since a webhook sees every pod of its server."""

import contextlib
import http.server
import json
import threading
import time
from base64 import b64encode
from types import SimpleNamespace

import pytest
import yaml

from benchmarks.fleet.servers import free_ports
from tests.chart.helm import CHART, render
from tests.operator.webhook.support import NAME, NAMESPACE, Process, Team, at_port, eventually
from tests.support import servers
from trimtab.operator.webhook import keys

_VPAS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": "verticalpodautoscalers.autoscaling.k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, test only"},
    },
    "spec": {
        "group": "autoscaling.k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "VerticalPodAutoscaler", "plural": "verticalpodautoscalers"},
    },
}
_ROLLOUTS = _VPAS | {
    "metadata": {"name": "rollouts.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Rollout", "plural": "rollouts"},
    },
}


def _with_version(definition, name):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": name, "served": True, "storage": True, "schema": schema}]
    return definition | {"spec": definition["spec"] | {"versions": versions}}


@pytest.fixture(scope="session")
def chart():
    """Renders the chart, and gives the webhook's objects."""
    objects = render({"automation": {"enabled": True}})
    return [each for each in objects if each["metadata"]["name"].endswith((NAME, "trimtab-state"))]


@pytest.fixture(scope="session")
def env(chart, tmp_path_factory):
    """Starts an API server with the chart's objects, and the webhook that it calls on loopback."""
    folder = tmp_path_factory.mktemp("webhook")
    with servers.api_server() as api, contextlib.ExitStack() as stack:
        ports = free_ports(2)
        for path in (CHART / "crds").glob("*.yaml"):
            api.create(yaml.safe_load(path.read_text()))
        api.create(_with_version(_VPAS, "v1"))
        api.create(_with_version(_ROLLOUTS, "v1alpha1"))
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        for each in chart:
            if each["kind"] == "MutatingWebhookConfiguration":
                each = configuration = at_port(each, ports[1])
            api.create(each)
        kubeconfig = api.kubeconfig_for(NAMESPACE, NAME)

        def start(ports):
            process = Process(kubeconfig, folder / f"{ports[0]}.log", ports)
            stack.callback(process.stop)
            return process

        webhook = start(ports)
        eventually(lambda: webhook.status("/readyz"), 200)
        yield SimpleNamespace(
            api=api,
            send=api._api.send,
            webhook=webhook,
            start=start,
            configuration=configuration,
            kubeconfig=kubeconfig,
        )


@pytest.fixture
def team(env):
    return Team(env.api)


class _Injecting(http.server.BaseHTTPRequestHandler):
    """Adds the container that a pod's annotation `inject` holds."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        added = json.loads(request["object"]["metadata"]["annotations"]["inject"])
        patch = json.dumps([{"op": "add", "path": "/spec/containers/-", "value": added}])
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = b64encode(patch.encode()).decode()
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="session")
def injectors(env):
    """Runs a sidecar injector, called before or after our webhook as the label `inject` says."""
    pair = keys.issue("127.0.0.1", int(time.time() * 1000))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Injecting) as server:
        server.block_on_close = False
        server.socket = pair.context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        address = {"url": f"https://127.0.0.1:{server.server_port}/"}
        address["caBundle"] = b64encode(keys.bundle([pair])).decode()
        for name, when in (("aa", "before"), ("zzz", "after")):
            hook = env.configuration["webhooks"][0] | {
                "clientConfig": address,
                "objectSelector": {"matchLabels": {"inject": when}},
                "reinvocationPolicy": "Never",
                "failurePolicy": "Fail",
            }
            env.api.create(env.configuration | {"metadata": {"name": name}, "webhooks": [hook]})
        yield
        server.shutdown()
