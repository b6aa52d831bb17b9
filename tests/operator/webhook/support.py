"""Runs the webhook's process, and creates the namespaces, workloads and pods that it is to see."""

import contextlib
import json
import signal
import ssl
import subprocess
import sys
import time
from base64 import b64decode
from itertools import count

import httpx
import msgspec

from trimtab.base.resources import Amounts, Resources, parse_amount
from trimtab.cluster.guard.registration import CONFIGURATIONS
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, AutomationStatus, ContainerAutomation

NAMESPACE, NAME = "trimtab-system", "trimtab-webhook"
SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/{NAME}"
CONFIGURATION = f"{CONFIGURATIONS}/zz-{NAME}"
OURS = "trimtab.dev/v1"

TEMPLATE = {"requests": {"cpu": "500m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}}
NEW_POD = {"requests": {"cpu": "100m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}}

_numbers = count()


def eventually(observe, expected=True, seconds=60):
    deadline = time.monotonic() + seconds
    while (seen := observe()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert seen == expected


def resources(written):
    def amounts(side):
        return Amounts.of(lambda r: parse_amount(r, side[r]) if r in side else None)

    return Resources(amounts(written.get("requests", {})), amounts(written.get("limits", {})))


def figures(name="app", template=TEMPLATE, new_pod=NEW_POD, startup_cpu=None):
    new = resources(new_pod)
    return ContainerAutomation(name, resources(template), new, new, startup_cpu)


def container(name="app", written=TEMPLATE, **more):
    return {"name": name, "image": "example.com/app", "resources": written, **more}


def reference(owner):
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        **identity,
        "controller": True,
    }


class Process:
    def __init__(self, kubeconfig, log, ports, flags=()):
        self.log, (self.port, self.tls_port) = log, ports
        argv = [
            sys.executable,
            "-m",
            "trimtab",
            "operator",
            "webhook",
            f"--kubeconfig={kubeconfig}",
        ]
        argv += [f"--secret={NAMESPACE}/{NAME}", f"--configuration=zz-{NAME}"]
        argv += [f"--listen=127.0.0.1:{self.port}", f"--listen-tls=127.0.0.1:{self.tls_port}"]
        argv += flags
        with log.open("wb") as file:
            self.child = subprocess.Popen(argv, stdout=file, stderr=file)
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", verify=False)

    def status(self, path):
        assert self.child.poll() is None, self.log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return self._http.get(path).status_code
        return None

    def metric(self, series):
        lines = self._http.get("/metrics").text.splitlines()
        return sum(float(e.split()[-1]) for e in lines if e.startswith(f"trimtab_webhook_{series}"))

    def logged(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def stop(self):
        self._http.close()
        self.child.send_signal(signal.SIGCONT)
        self.child.terminate()
        return self.child.wait(60)


class Team:
    """A namespace with a Policy. The tests stand in for the leader, and write Recommendations."""

    def __init__(self, api, **policy):
        self.api, self.name = api, f"team-{next(_numbers)}"
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        self.settings = policy
        self.create(OURS, "Policy", "all", spec={"mode": "InPlace", **policy})

    def create(self, api_version, kind, name, metadata=(), **fields):
        metadata = {"namespace": self.name, "name": name, **dict(metadata)}
        return self.api.create(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        )

    def path(self, root, plural, name):
        return f"/{root}/namespaces/{self.name}/{plural}/{name}"

    def controller(self, kind, name, spec=None, owner=None, replicas=1):
        labels = {"app": name}
        pods = {"metadata": {"labels": labels}, "spec": spec or {"containers": [container()]}}
        fields = {"selector": {"matchLabels": labels}, "template": pods}
        fields |= {} if kind == "DaemonSet" else {"replicas": replicas}
        metadata = {"ownerReferences": [reference(owner)]} if owner else {}
        return self.create("apps/v1", kind, name, metadata, spec=fields)

    def automate(self, workload, *containers, **more):
        status = AutomationStatus(AUTOMATION_VERSION, "InPlace", containers or (figures(),), **more)
        about = {key: value for key, value in reference(workload).items() if key != "controller"}
        fields = {"policy": "all", "settings": self.settings}
        fields["automation"] = json.loads(msgspec.json.encode(status))
        name = f"{workload['kind'].lower()}-{about['name']}"
        self.create(OURS, "Recommendation", name, spec={"workload": about}, status=fields)
        return workload

    def quota(self, name, hard, used=(), **spec):
        status = {"hard": hard, "used": dict.fromkeys(hard, "0") | dict(used)}
        return self.create("v1", "ResourceQuota", name, spec={"hard": hard, **spec}, status=status)

    def pod(self, owner, *, owned=True, dry_run=True, spec=None, **metadata):
        """Creates a pod as its controller would."""
        metadata |= {"namespace": self.name, "generateName": f"{owner['metadata']['name']}-"}
        metadata |= {"ownerReferences": [reference(owner)]} if owned else {}
        spec = spec or owner["spec"]["template"]["spec"]
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        return self.api.create(manifest, dry_run)

    def size(self, owner, **more):
        return self.pod(owner, **more)["spec"]["containers"][0]["resources"]

    def sized_workload(self, kind="StatefulSet", name="db"):
        """Creates an automated workload, and waits until the webhook sizes its pods."""
        workload = self.automate(self.controller(kind, name))
        eventually(lambda: self.size(workload), NEW_POD)
        return workload


def caller(env, webhook):
    bundle = env.send("GET", CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"]
    trust = ssl.create_default_context(cadata=b64decode(bundle).decode())
    return httpx.Client(verify=trust, base_url=f"https://127.0.0.1:{webhook.tls_port}", timeout=30)


def secret_path(env):
    return httpx.URL(env.send("GET", CONFIGURATION)["webhooks"][0]["clientConfig"]["url"]).path


def at_port(configuration, port):
    """Points the configuration at loopback, with a longer timeout for a loaded machine."""
    (hook,) = configuration["webhooks"]
    url = f"https://127.0.0.1:{port}{hook['clientConfig']['service'].get('path', '')}"
    return configuration | {
        "webhooks": [hook | {"clientConfig": {"url": url}, "timeoutSeconds": 30}]
    }
