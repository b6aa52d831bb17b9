"""A lab that the chart is installed on."""

from pathlib import Path

import httpx

from tests.chart.helm import NAMESPACE, RELEASE, helm, merged
from tests.lab.kubelab.common import BUSYBOX_IMAGE, Lab, wait_for
from trimtab.features.pressure.logic.marks import TAINT

# Only HOME has the image. Rebalancing keeps to the other two, and needs EMPTY to stay the emptiest.
HOME, CROWDED, EMPTY = "node-1", "node-2", "node-3"
HOSTNAME = "kubernetes.io/hostname"
OPERATOR = f"{RELEASE}-0"
PATIENCE = 420  # seconds, for a machine that runs several labs at once
# Only the pace and the place differ from the defaults.
BASE_VALUES = {
    "interval": "10s",
    "extraArgs": ["--record-interval=5s", "--lease-duration=15s"],
    "nodeSelector": {HOSTNAME: HOME},
}
GROUPS = {
    "deployments": "apps/v1",
    "jobs": "batch/v1",
    "horizontalpodautoscalers": "autoscaling/v2",
    "endpointslices": "discovery.k8s.io/v1",
    "mutatingwebhookconfigurations": "admissionregistration.k8s.io/v1",
    "clusterpolicies": "trimtab.dev/v1",
    "policies": "trimtab.dev/v1",
    "recommendations": "trimtab.dev/v1",
}


class Site:
    def __init__(self, lab):
        self.lab, self.kubectl, self.apply = lab, lab.kubectl, lab.apply
        layout = Lab(lab.kubeconfig.parent)
        self._api = httpx.Client(
            base_url=layout.state["api"], verify=layout.tls(), timeout=PATIENCE, trust_env=False
        )
        self.prometheus = httpx.Client(base_url=lab.prometheus, timeout=PATIENCE, trust_env=False)
        roots = layout.state["cgroups"].items()
        self._cgroups = {each: Path(root) for names, root in roots for each in names.split(",")}

    def close(self):
        self._api.close()
        self.prometheus.close()

    def favour_nodes(self):
        """All nodes together weigh as much as one process, so a busy machine starves their pods."""
        (self._cgroups["cpu"] / "cpu.shares").write_text("4096")

    def cgroup(self, pod, file):
        """The number that the kernel has for the pod's container, such as its cpu.shares."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        node = self._cgroups[file.partition(".")[0]] / pod["spec"]["nodeName"]
        folder = node / "kubepods" / "burstable" / f"pod{pod['metadata']['uid']}" / container
        return int((folder / file).read_text())

    def helm(self, command, *values):
        words = (f"--kubeconfig={self.lab.kubeconfig}", "--wait", f"--timeout={PATIENCE}s")
        return helm(command, *words, values=merged(BASE_VALUES, *values) if values else None)

    def send(self, method, resource, namespace=None, name=None, **request):
        """By HTTP, since each kubectl costs a tenth of a CPU-second."""
        group = f"apis/{GROUPS[resource]}" if resource in GROUPS else "api/v1"
        parts = (group, namespace and f"namespaces/{namespace}", resource, name)
        response = self._api.request(method, "/".join(filter(None, parts)), **request)
        if response.status_code == httpx.codes.NOT_FOUND:
            raise LookupError(response.text)
        return response.raise_for_status()

    def get(self, resource, namespace=None, name=None, *, labels="", fields=""):
        """An object, or the items of a list."""
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        found = self.send("GET", resource, namespace, name, params=selectors).json()
        return found if name else found["items"]

    def wait_for(self, what, probe):
        return wait_for(what, probe, PATIENCE, 1)

    def recommendations(self, namespace):
        """Each one's status, by its name."""
        items = self.get("recommendations", namespace)
        return {each["metadata"]["name"]: each["status"] for each in items}

    def log(self):
        return self.send("GET", "pods", NAMESPACE, f"{OPERATOR}/log").text

    def query(self, expression):
        response = self.prometheus.get("/api/v1/query", params={"query": expression})
        return response.raise_for_status().json()["data"]["result"]

    def make_namespace(self, name, labels=None):
        self.send("POST", "namespaces", json={"metadata": {"name": name, "labels": labels}})
        wait_for("its account", lambda: self.get("serviceaccounts", name), PATIENCE)

    def make_volume(self, name, folder):
        """The lab has no provisioner. A claim with no class takes any such volume."""
        folder.mkdir()
        home = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [HOME]}]}
        spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"]}
        spec["local"] = {"path": str(folder)}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [home]}}
        self.apply(manifest("v1", "PersistentVolume", None, name, spec))


def manifest(api_version, kind, namespace, name, spec):
    metadata = {"namespace": namespace, "name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def pod_spec(script, resources=None, node=HOME):
    """With `node=None`, the scheduler chooses among the untainted ones."""
    container = {"name": "app", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script]}
    container["resources"] = resources or {}
    spec = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    if node:
        spec["nodeSelector"] = {HOSTNAME: node}
        spec["tolerations"] = [{"key": TAINT, "operator": "Exists"}]
    return spec


def deployment(namespace, name, pod, replicas=1):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", namespace, name, spec)
